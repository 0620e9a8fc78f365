//! Modes, tags and timeouts of tasks that the host queues.

use std::sync::Mutex;
use std::time::Duration;

use aicpu::LaunchMode::{Batch, Eager, Reserved};
use aicpu::{
    Buffer, Communicator, Engine, Error, LaunchContext, NotifyIndex, Options, ReduceOp, Result,
    Soc, TaskKind, ThreadId, Timeout,
};

use crate::rig::{SOCS, machine};

/// A counter in device memory, which shows how often a host thread's task has run.
struct Counter<'a> {
    comm: &'a Communicator,
    thread: ThreadId,
    total: Buffer<i32>,
    one: Buffer<i32>,
}

impl<'a> Counter<'a> {
    fn new(comm: &'a Communicator) -> Result<Self> {
        let thread = comm.threads().alloc(Engine::Cpu, &[1])?[0];
        Ok(Self {
            comm,
            thread,
            total: comm.device().upload(&[0])?,
            one: comm.device().upload(&[1])?,
        })
    }

    fn add(&self, context: &mut LaunchContext) -> Result {
        context.reduce(self.thread, &self.total, &self.one, ReduceOp::Sum)
    }

    fn read(&self) -> Result<i32> {
        self.comm.threads().stream(self.thread)?.synchronize()?;
        Ok(self.total.to_vec()?[0])
    }
}

on_both_backends! {
    fn l1_a_named_batch_replays_until_it_is_cleared(backend) {
        for soc in SOCS {
            machine(soc, 1).on(backend).each_rank(|comm| {
                let (counter, mut context) = (Counter::new(comm)?, comm.launch_context());
                context.set_mode(Batch, "twice").and(counter.add(&mut context)).and(counter.add(&mut context))?;
                assert_eq!(counter.read()?, 0);
                for (mode, tag, expected) in [(Eager, "twice", 2), (Eager, "twice", 4), (Eager, "other", 4), (Reserved, "other", 4), (Eager, "twice", 6), (Reserved, "twice", 6), (Eager, "twice", 6)] {
                    context.set_mode(mode, tag)?;
                    assert_eq!(counter.read()?, expected, "{mode:?} {tag}");
                }
                counter.add(&mut context)?;
                assert_eq!(counter.read()?, 7, "outside a batch a task leaves at once");
                Ok(())
            });
        }
    }

    fn a_full_stream_does_not_delay_the_record_that_it_waits_for(backend) {
        machine(Soc::A5, 1).on(backend).each_rank(|comm| {
            let (a, b, mut context) = (Counter::new(comm)?, Counter::new(comm)?, comm.launch_context());
            context.set_mode(Batch, "").and(context.wait(a.thread, NotifyIndex(0)))?;
            (0..5000).try_for_each(|_| a.add(&mut context).and(b.add(&mut context)))?;
            context.record(b.thread, a.thread, NotifyIndex(0)).and(context.set_mode(Eager, ""))?;
            assert_eq!((a.read()?, b.read()?), (5000, 5000));
            Ok(())
        });
    }
}

#[test]
fn l2_the_empty_tag_is_the_default_one_and_is_never_kept() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (counter, mut context) = (Counter::new(comm)?, comm.launch_context());
        context
            .set_mode(Batch, "")
            .and(counter.add(&mut context))
            .and(context.set_mode(Eager, ""))
            .and(context.set_mode(Eager, ""))?;
        assert_eq!(counter.read()?, 1);
        Ok(())
    });
}

#[test]
fn l4_l5_a_batch_is_all_or_nothing_and_ends_under_its_own_tag() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (kept, freed, mut context) =
            (Counter::new(comm)?, Counter::new(comm)?, comm.launch_context());
        context.set_mode(Batch, "a").and(kept.add(&mut context))?;
        assert_error!(context.set_mode(Eager, "b"), "\"a\"", "\"b\"");
        assert_error!(context.set_mode(Batch, "b"), "inside batch");
        context.dispatch_all().and(kept.add(&mut context)).and(context.set_mode(Reserved, "a"))?;
        assert_eq!(kept.read()?, 1, "only what was dispatched has run");

        context
            .set_mode(Batch, "a")
            .and(kept.add(&mut context))
            .and(freed.add(&mut context))
            .and(comm.threads().free(&[freed.thread]))?;
        assert!(matches!(context.set_mode(Eager, "a"), Err(Error::UnknownThread(_))));
        context.set_mode(Eager, "a").and(kept.add(&mut context))?;
        assert_eq!(kept.read()?, 2, "the failed batch has left nothing behind");
        Ok(())
    });
}

#[test]
fn l3_t6_the_callback_is_optional_and_sees_threads_in_order_of_first_use() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (stream, seen) = (comm.device().stream()?, Mutex::new(Vec::new()));
        let (mut threads, data) =
            (comm.threads().alloc(Engine::Cpu, &[0; 6])?, comm.device().upload(&[0_u8; 16])?);
        threads.push(comm.threads().wrap(Engine::Cpu, &stream, 0)?);
        threads.reverse();
        let mut context = comm.launch_context();
        context.set_task_callback(|task| {
            seen.lock().unwrap().push((task.thread, task.master, task.kind));
            Ok(())
        });
        context.set_mode(Batch, "")?;
        for (place, &thread) in threads.iter().enumerate() {
            context
                .copy(thread, &data.slice(place..=place)?, &data.slice(15..)?)
                .and(context.copy(thread, &data, &data))?;
        }
        context.set_mode(Eager, "")?;
        let copy = |place: usize| TaskKind::Copy {
            destination: data.address() + place as u64,
            source: data.address() + 15,
            bytes: 1,
        };
        assert_eq!(
            *seen.lock().unwrap(),
            Vec::from_iter(threads.iter().enumerate().map(|(place, &thread)| (
                thread,
                place == 0,
                copy(place)
            )))
        );

        context.set_task_callback(|_| Err(Error::Invalid("the profiler is full".into())));
        assert_error!(
            context.copy(threads[0], &data.slice(..1)?, &data.slice(15..)?),
            "profiler is full"
        );
        assert_error!(context.reduce(threads[0], &data, &data, ReduceOp::Sum), "no sum of u8");
        assert_error!(
            context.copy(comm.threads().alloc(Engine::Aicpu, &[0])?[0], &data, &data),
            "only a kernel"
        );
        Ok(())
    });
}

#[test]
fn a_host_wait_lasts_50_seconds_longer_unless_its_timeout_was_set() {
    for (set, seconds) in [
        (None, 1886),
        (Some(Timeout::DEFAULT), 1836),
        (Some(Timeout::after(Duration::from_millis(500))), 1),
    ] {
        let outcome = machine(Soc::A3, 1).direct().run(&Options::default(), |comm| {
            let (counter, mut context, start) =
                (Counter::new(comm)?, comm.launch_context(), comm.device().now());
            set.into_iter().for_each(|timeout| context.set_notify_timeout(timeout));
            context.wait(counter.thread, NotifyIndex(0))?;
            assert_error!(counter.read(), "nobody recorded notify", &format!("within {seconds} s"));
            Ok((comm.device().now() - start).as_secs())
        });
        assert_eq!(outcome.unwrap(), [seconds]);
    }
}
