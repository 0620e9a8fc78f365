//! MC2: operations that wait for a compute stream's commits.

use std::time::Duration;

use aicpu::{Blocks, Communicator, Mc2, Options, ReduceOp, Result, Soc};
use proptest::prelude::*;

use crate::rig::{Machine, SOCS, machine, pattern, seeded};

/// Runs an MC2 all-to-all. It writes each block just before its commit, and checks each just after
/// its turn has finished.
pub fn paced_exchange(
    comm: &Communicator,
    mc2: &Mc2,
    (repeats, step_size): (usize, usize),
    count: impl Fn(usize, usize) -> usize,
) -> Result {
    let (device, rank, ranks) = (comm.device(), comm.rank() as usize, comm.ranks() as usize);
    let (sent, received) = (
        Vec::from_iter((0..ranks).map(|to| count(rank, to))),
        Vec::from_iter((0..ranks).map(|from| count(from, rank))),
    );
    let place = |counts: &[usize], repeat: usize, peer: usize| {
        let start = repeat * counts.iter().sum::<usize>() + counts[..peer].iter().sum::<usize>();
        start..start + counts[peer]
    };
    let content = |repeat: usize, from: usize, to: usize| {
        pattern((repeat * 10_000 + from * 100 + to) as u32, count(from, to))
    };
    let (input, output) = (
        device.alloc::<i32>(place(&sent, repeats, 0).start)?,
        device.alloc(place(&received, repeats, 0).start)?,
    );
    let (stream, compute) = (device.stream()?, device.stream()?);
    mc2.all_to_all_v(
        &input,
        &Blocks::packed(sent.clone()),
        &output,
        &Blocks::packed(received.clone()),
        &stream,
    )?;

    for first in (0..repeats * ranks).step_by(step_size) {
        let turns = (first..first + step_size).map(|turn| (turn / ranks, turn % ranks));
        device.sleep(Duration::from_millis(1));
        assert_eq!(mc2.query()? as usize, first, "nothing finishes before it is committed");
        for (repeat, to) in turns.clone().map(|(repeat, step)| (repeat, (rank + step) % ranks)) {
            compute.copy(
                &input.slice(place(&sent, repeat, to))?,
                &device.upload(&content(repeat, rank, to))?,
            )?;
        }
        mc2.commit(&compute)?;
        mc2.wait()?;
        for (repeat, from) in turns.map(|(repeat, step)| (repeat, (rank + ranks - step) % ranks)) {
            assert!(
                output.slice(place(&received, repeat, from))?.to_vec()?
                    == content(repeat, from, rank)
            );
        }
    }
    mc2.finish()?;
    stream.synchronize().and(compute.synchronize())
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn m4_no_block_of_any_size_moves_before_its_commit(
        (soc, depth, seed) in (0..3_usize, prop::option::of(8..30_u32), prop::option::of(any::<u64>())),
        (groups, step_size, repeats) in (1..3_usize, 1..4_usize, 1..4_usize),
        counts in prop::collection::vec(0..60_usize, 36),
        staging in 1..300_u64,
    ) {
        let rig = Machine { depth, seed, ..machine(SOCS[soc], (groups * step_size) as u32) }.direct();
        rig.run(&Options::default().staging_bytes(staging), |comm| {
            let mc2 = Mc2::fine(comm, repeats as u32, step_size as u32)?;
            paced_exchange(comm, &mc2, (repeats, step_size), |from, to| counts[6 * from + to].saturating_sub(10))
        }).unwrap();
    }
}

on_both_backends! {
    fn the_counters_are_reset_for_the_next_use(backend) {
        for soc in SOCS {
            machine(soc, 4).on(backend).each_rank(|comm| {
                let mc2 = Mc2::fine(comm, 3, 2)?;
                (0..2).try_for_each(|_| {
                    paced_exchange(comm, &mc2, (3, 2), |_, _| 100)?;
                    assert_eq!(mc2.counters().to_vec()?, [0; 16]);
                    Ok(())
                })
            });
        }
    }

    fn coarse_mode_paces_any_operator(backend) {
        machine(Soc::A5, 3).on(backend).each_rank(|comm| {
            let (device, stream, compute) = (comm.device(), comm.device().stream()?, comm.device().stream()?);
            let (data, mc2) = (device.alloc::<i32>(4 * 10)?, Mc2::coarse(comm, 4)?);
            let tile = |repeat: u32| data.slice(repeat as usize * 10..(repeat as usize + 1) * 10);
            mc2.around(&stream, |repeat| comm.all_reduce(&tile(repeat)?, &tile(repeat)?, ReduceOp::Sum, &stream))?;
            for repeat in 0..4 {
                device.sleep(Duration::from_millis(1));
                compute.copy(&tile(repeat)?, &device.upload(&[(repeat * 100 + comm.rank()) as i32; 10])?)?;
                mc2.commit(&compute).and(mc2.wait())?;
                assert_eq!(tile(repeat)?.to_vec()?, [repeat as i32 * 300 + 3; 10]);
                assert_eq!(mc2.counters().to_vec()?[9], u64::from(repeat) + 1);
            }
            mc2.finish().and(stream.synchronize())
        });
    }
}

#[test]
fn m1_m5_commits_and_waits_out_of_order_are_refused() {
    machine(Soc::A3, 2).direct().each_rank(|comm| {
        assert_error!(Mc2::fine(comm, 1, 3), "groups of 3");
        assert_error!(Mc2::fine(comm, 32768, 1), "65535 turns");
        let (mc2, stream, compute) =
            (Mc2::fine(comm, 1, 2)?, comm.device().stream()?, comm.device().stream()?);
        let (input, output) = (comm.device().upload(&[1_u8; 2])?, comm.device().alloc(2)?);
        assert_error!(mc2.wait(), "only 0 turns have been committed");
        assert_error!(mc2.all_to_all(&input, &input, &stream), "in place");
        mc2.commit(&compute)?;
        assert_error!(mc2.commit(&compute), "all 2 turns");
        assert_error!(mc2.wait(), "no operation");
        mc2.all_to_all(&input, &output, &stream)?;
        assert_error!(mc2.all_to_all(&input, &output, &stream), "finish it first");
        mc2.finish().and(stream.synchronize())
    });
}

#[test]
fn operations_queued_ahead_of_their_commits_never_fill_the_stream() {
    for (repeats, uses) in [(4, 200), (255, 2)] {
        machine(Soc::A3, 2).direct().each_rank(|comm| {
            let (mc2, stream, compute) =
                (Mc2::coarse(comm, repeats)?, comm.device().stream()?, comm.device().stream()?);
            (0..uses).try_for_each(|_| {
                mc2.around(&stream, |_| comm.barrier(&stream))?;
                (0..repeats).try_for_each(|_| mc2.commit(&compute))?;
                mc2.finish()
            })
        });
    }
}

#[test]
fn the_timeout_limits_each_turn_and_not_the_whole_operation() {
    let rig = Machine { depth: Some(8), ..machine(Soc::A3, 2) }.direct();
    let slow = |comm: &Communicator| {
        let (device, mc2, stream, compute) = (
            comm.device(),
            Mc2::fine(comm, 5, 1)?,
            comm.device().stream()?,
            comm.device().stream()?,
        );
        mc2.all_to_all(&device.upload(&[0_u8; 10])?, &device.alloc(10)?, &stream)?;
        (0..10).try_for_each(|_| {
            device.sleep(Duration::from_secs(50));
            mc2.commit(&compute).and(mc2.wait())
        })?;
        mc2.finish().and(stream.synchronize())
    };
    rig.run(&Options::default().timeout(aicpu::Timeout::seconds(60)), slow).unwrap();
}

#[test]
fn the_compute_side_learns_that_earlier_work_on_the_stream_has_failed() {
    let outcome = machine(Soc::A3, 2).direct().run(
        &Options::default().timeout(aicpu::Timeout::Never),
        |comm| {
            let (sub, mc2, stream, compute) = (
                comm.split(&[0, 1])?,
                Mc2::coarse(comm, 1)?,
                comm.device().stream()?,
                comm.device().stream()?,
            );
            if comm.rank() == 1 {
                return Ok(());
            }
            sub.barrier(&stream)
                .and(mc2.around(&stream, |_| Ok(())))
                .and(mc2.commit(&compute))
                .and(mc2.wait())
        },
    );
    assert_eq!(crate::rig::diagnosis(outcome).cause.ranks, [1]);
}
