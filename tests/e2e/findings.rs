//! What findings, traces and the critical path say.

use aicpu::sim::{Finding, FindingKind};
use aicpu::sqe::Task;
use aicpu::{Options, Soc, Timeout};
use script_kernel::polling::Beside;
use script_kernel::{Do, Script};

use crate::polling::after_work;
use crate::rig::{Rig, SOCS, diagnosis, machine, rewrite_entries, script, words};

/// The `file:line` of the first line of a test kernel's file that has `text`.
macro_rules! line_of {
    ($file:literal, $text:expr) => {{
        let mut lines = include_str!(concat!("../fixtures/kernel/src/", $file)).lines();
        format!("kernel/src/{}:{}", $file, 1 + lines.position(|line| line.contains($text)).unwrap())
    }};
}

fn beside(soc: Soc, copy_to: u64, copy_first: bool, load: bool) -> Vec<Finding> {
    let rig = machine(soc, 1).direct();
    rig.each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (words, a, b) =
            (device.upload(&[0; 32])?, device.upload(&[1])?, device.upload(&[2; 4])?);
        let args =
            Beside { words: words.arg(), sources: [a.arg(), b.arg()], copy_to, copy_first, load };
        comm.call(args).launch(&stream).and(stream.synchronize())
    });
    rig.into_npu().findings()
}

#[test]
fn two_writers_of_one_cache_line_are_a_finding_where_the_cache_is_not_coherent() {
    for (soc, copy_first) in SOCS.into_iter().flat_map(|soc| [(soc, false), (soc, true)]) {
        let kinds = |copy_to, load| {
            Vec::from_iter(beside(soc, copy_to, copy_first, load).iter().map(|found| found.kind))
        };
        let expected = Vec::from_iter((soc != Soc::A5).then_some(FindingKind::SharedCacheLine));
        assert_eq!([kinds(0, false), kinds(15, false)], [expected.clone(), expected]);
        assert_eq!(kinds(16, false), [], "word 16 is in the next line");
        assert_eq!(kinds(15, true), [], "a load writes nothing back");
    }
}

#[test]
fn a_racing_load_is_given_with_its_rank_line_argument_and_offset() {
    let (load, copy) = (
        line_of!("polling.rs", "load::<u32>(4)"),
        line_of!("polling.rs", "main.copy(to, args.sources"),
    );
    for copy_first in [false, true] {
        let [found] = &beside(Soc::A5, 1, copy_first, true)[..] else { panic!("not one finding") };
        for part in [
            format!("the kernel of rank 0 (at {load}) reads 4 bytes at offset 4 of rank 0's words"),
            format!(
                "task 2 of rank 0 main (at {copy}) writes 4 bytes at offset 4 of rank 0's words"
            ),
        ] {
            assert!(found.kind == FindingKind::Race && found.message.contains(&part), "{found}");
        }
    }
}

#[test]
fn a_trace_names_threads_arguments_and_notifies() {
    let rig = Rig::new(machine(Soc::A5, 2).config().trace(true));
    rig.each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (words, a, b) =
            (device.upload(&[0; 32])?, device.upload(&[1])?, device.upload(&[2; 4])?);
        let args = Beside {
            words: words.arg(),
            sources: [a.arg(), b.arg()],
            copy_to: 20,
            copy_first: false,
            load: true,
        };
        comm.call(args).launch(&stream)?;
        comm.all_gather(&words.slice(..4)?, &words.slice(8..16)?, &stream)?;
        stream.synchronize()
    });
    let mut text = Vec::new();
    rig.npu().write_trace(&mut text, &[]).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&text).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    for (field, value) in [
        ("name", "rank 1 main"),
        ("source", "offset 8 of rank 1's sources[1]"),
        ("destination", "offset 80 of rank 1's words"),
        ("source", "offset 0 of rank 0's staging buffer"),
        ("destination", "offset 16 of rank 0's output"),
        ("notify", "rank 0's notify 0 from rank 1"),
    ] {
        assert!(events.iter().any(|event| event["args"][field] == value), "no {field} is {value}");
    }
}

#[test]
fn a_replayed_task_has_the_line_that_first_queued_it() {
    let rig = machine(Soc::A3, 1).direct();
    let options = Options::default().timeout(Timeout::seconds(5));
    let report = diagnosis(aicpu::run_ranks(rig.create_scripted(&options), |comm| {
        let (a, b, stream) =
            (comm.device().upload(&[0])?, comm.device().upload(&[0])?, comm.device().stream()?);
        // Only the first of the two waits has a record.
        script(comm, &[], &[(Do::Record, 0, 0, 3)]).launch(&stream)?;
        for _ in 0..2 {
            let call = comm.call(Script { first_word: 0, cached: 1 }).buffer(&a).buffer(&b);
            call.words(words(&[(Do::Wait, 0, 3, 0)])).launch(&stream)?;
        }
        stream.synchronize()
    }));
    let wait = &report.waits[0];
    assert_eq!(
        (wait.sequence, wait.location.clone()),
        (3, Some(line_of!("lib.rs", "Do::Wait =>")))
    );
}

#[test]
fn the_time_in_a_join_goes_to_the_tasks_that_it_waits_for() {
    let (words, loads) = (4 << 20, 200);
    let npu = after_work(words, loads, 0);
    let path = npu.summary().critical_path;
    let time_in = |what: &str| {
        path.iter()
            .filter(|step| step.what.contains(what))
            .map(|step| step.duration_us)
            .sum::<f64>()
    };
    let figures = aicpu::Figures::new(Soc::A3, aicpu::LinkType::Hccs);
    let copy = figures.copy_us + 8.0 * words as f64 / figures.copy_gbps / 1e3;
    let own = figures.launch_us + loads as f64 * figures.access_us;
    assert!((time_in("copies inside") - copy).abs() < 0.01, "{path:#?}");
    assert!((time_in("own work") - own).abs() < 1.0, "{path:#?}");
    assert!(path.iter().any(|step| step.thread == "rank 0 main"), "{path:#?}");
}

/// A C kernel can leave a thread running. Dropping the library's own join imitates that.
#[test]
fn a_thread_that_nothing_joins_is_found_however_soon_it_ends() {
    for copies in [1, 50] {
        let rig = machine(Soc::A3, 1).direct();
        rewrite_entries(rig.npu(), |_, sqe| {
            let task = sqe.decode(Soc::A3.generation()).unwrap().task;
            (!matches!(task, Task::NotifyWait { timeout: 0, .. })).then_some(sqe)
        });
        rig.each_rank(|comm| {
            let (to, from) = (comm.device().upload(&[0])?, comm.device().upload(&[1])?);
            let fork = [(Do::Record, 0, 1, 0), (Do::Wait, 1, 0, 0)];
            let (on_helper, on_main) = (
                vec![(Do::Copy, 1, 0, 1); copies],
                [(Do::Record, 0, 0, 2), (Do::Wait, 0, 2, 0)].repeat(5),
            );
            let stream = comm.device().stream()?;
            script(comm, &[&to, &from], &[&fork[..], &on_helper, &on_main].concat())
                .launch(&stream)?;
            stream.synchronize()
        });
        let found = &rig.into_npu().findings()[0];
        assert_eq!(found.kind, FindingKind::UnjoinedThread);
        assert!(found.message.contains("nothing has joined rank 0 helper 1"), "{found}");
    }
}
