//! The virtual NPU itself: its time, schedules, handling of bad entries, memory and timeline.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use aicpu::sim::{Config, VirtualNpu};
use aicpu::sqe::{Sqe, Task, kind, program};
use aicpu::{CauseKind, Mc2, Options, Soc, Timeout, TransferOptions};
use serde_json::Value;

use crate::collectives::{Case, Kind, run_cases};
use crate::mc2::paced_exchange;
use crate::messages::send_checked;
use crate::rig::{Machine, Rig, diagnosis, machine, rewrite_entries, scaled};

on_both_backends! {
    fn a_rank_that_is_merely_slow_makes_no_timeout_fire(backend) {
        machine(Soc::A3, 2).on(backend).run(&Options::default().timeout(Timeout::seconds(1)), |comm| {
            std::thread::sleep(Duration::from_millis(1300) * comm.rank());
            send_checked(comm, (0, 1), 10, TransferOptions::default())
        }).unwrap();
    }

    fn with_an_unregistered_caller_timeouts_follow_the_real_clock(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        let (ranks, start) = (rig.create(&Options::default().timeout(Timeout::seconds(1))), Instant::now());
        assert_eq!(diagnosis(send_checked(&ranks[0], (0, 1), 10, TransferOptions::default())).cause.ranks, [1]);
        assert!(start.elapsed() >= Duration::from_secs(1));
    }
}

#[test]
fn ranks_may_wait_for_each_other_outside_the_runtime() {
    let barrier = std::sync::Barrier::new(3);
    machine(Soc::A5, 3).direct().each_rank(|comm| {
        (0..20).try_for_each(|round| {
            send_checked(comm, (round % 3, (round + 1) % 3), 100, TransferOptions::default())?;
            barrier.wait();
            Ok(())
        })
    });
}

#[test]
fn a_seed_replays_its_schedule_and_other_seeds_explore_others() {
    let schedule = |seed| {
        let rig = Rig::new(
            Machine { seed: Some(seed), depth: Some(12), ..machine(Soc::A3, 4) }
                .config()
                .trace(true),
        );
        rig.run(&Options::default().staging_bytes(400), |comm| {
            run_cases(comm, &[Case::new(Kind::AllReduce, 90), Case::new(Kind::AllToAll, 9)])
        })
        .unwrap();
        Vec::from_iter(
            rig.npu().executed().into_iter().map(|entry| (entry.device, entry.sqe.id(), entry.end)),
        )
    };
    let orders = HashSet::<Vec<u32>>::from_iter((0..6).map(|seed| {
        let first = schedule(seed);
        assert_eq!(first, schedule(seed));
        first.into_iter().map(|(device, ..)| device).collect()
    }));
    assert_eq!(orders.len(), 6);
}

/// Runs a send without a timeout, in which `replace` alters the sender's copy entry.
fn send_with_copy_replaced(
    soc: Soc,
    mut replace: impl FnMut(Sqe) -> Sqe + Send + 'static,
) -> aicpu::Result<Duration> {
    let npu = VirtualNpu::new(Config::new(soc, 2)).unwrap();
    rewrite_entries(&npu, move |device, sqe| {
        Some(if device == 0 && sqe.kind() == kind::SDMA { replace(sqe) } else { sqe })
    });
    let ranks = aicpu::Communicator::create(
        &npu.runtime(),
        2,
        &aicpu::standard_kernel(),
        &Options::default().timeout(Timeout::Never),
    )?;
    let outcome = aicpu::run_ranks(ranks, |comm| {
        let (data, stream) = (comm.device().upload(&[1_u8; 64])?, comm.device().stream()?);
        if comm.rank() == 0 { comm.send(&data, 1, &stream) } else { comm.recv(&data, 0, &stream) }
            .and(stream.synchronize())
    });
    let waited = npu.statistics().clock;
    assert!(
        outcome.is_ok() || waited < Duration::from_millis(50) || waited > Duration::from_secs(1),
        "a failed entry shows at the next poll"
    );
    outcome.map(|_| waited)
}

#[test]
fn a_bad_address_or_a_malformed_entry_fails_promptly_without_a_timeout() {
    type Damage = fn(&mut [u64; 8]);
    let cases: [(Damage, &str); 5] = [
        (
            |words| words[4] = 0x10,
            "rank 0 main failed in operation 1 (Send to rank 1): a read got no answer: sdma_copy",
        ),
        (|words| words[5] = u64::MAX - 8, "a write got no answer"),
        (|words| words[4] += 1, "a read got no answer"),
        (|words| words[0] |= 0x3F, "BAD_SQE"),
        (|words| words[7] = 1, "BAD_SQE"),
    ];
    for (soc, (damage, expected)) in
        [Soc::A3, Soc::A5].into_iter().flat_map(|soc| cases.map(|case| (soc, case)))
    {
        let outcome = send_with_copy_replaced(soc, move |mut sqe| {
            damage(&mut sqe.0);
            sqe
        });
        let cause = diagnosis(outcome).cause;
        assert_eq!(
            (cause.kind, &cause.ranks[..]),
            (CauseKind::Task, &[0][..]),
            "{}",
            cause.message
        );
        assert!(cause.message.contains(expected), "{}", cause.message);
    }
}

#[test]
fn no_damage_to_an_entry_or_its_program_crashes_or_hangs_the_executor() {
    let mut failures = 0;
    for seed in 0..scaled(300) {
        let (soc, mut random) =
            ([Soc::A3, Soc::A5][seed as usize % 2], fastrand::Rng::with_seed(seed.into()));
        let outcome = send_with_copy_replaced(soc, move |mut sqe| {
            if seed % 3 == 0 {
                let mut words = program::wait(sqe.0[4], sqe.0[4] + 2, true);
                words[random.usize(4..9)] ^= 1 << random.u32(..32);
                return Task::Program { words }.encode(soc.generation(), sqe.id()).unwrap();
            }
            // Leave the page numbers of addresses alone, or the copy could land in a kernel's own
            // state.
            let word = random.usize(..8);
            sqe.0[word] ^= 1 << random.u32(..if matches!(word, 4 | 5) { 12 } else { 64 });
            sqe
        });
        failures += u32::from(
            outcome.inspect_err(|error| assert!(error.diagnosis().is_some(), "{error}")).is_err(),
        );
    }
    assert!(failures > scaled(300) / 3, "only {failures} damaged entries were refused");
}

#[test]
fn staging_memory_costs_nothing_until_it_is_touched() {
    // Two terabytes in all, which no test machine has.
    machine(Soc::A3, scaled(64).max(2))
        .direct()
        .run(&Options::default().staging_bytes(u64::from(scaled(32)) << 30), |comm| {
            send_checked(comm, (0, comm.ranks() - 1), 1000, TransferOptions::default())
        })
        .unwrap();
}

#[test]
fn the_timeline_has_tracks_arrows_turns_and_logs() {
    let rig = Rig::new(Machine { seed: Some(1), ..machine(Soc::A3, 2) }.config().trace(true));
    let logs = rig
        .run(&Options::default(), |comm| {
            paced_exchange(comm, &Mc2::fine(comm, 2, 1)?, (2, 1), |_, _| 8)
                .map(|()| comm.take_logs())
        })
        .unwrap();
    let mut quoted = logs[1][0].clone();
    quoted.message = "a \"quote\", a \\ and a\nline".into();
    let mut text = Vec::new();
    rig.npu().write_trace(&mut text, &[(1, quoted.clone())]).unwrap();

    let trace: Value = serde_json::from_slice(&text).unwrap();
    let events = |phase: &'static str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase)
    };
    let slice_at = |arrow: &Value| {
        let encloses = |slice: &&Value| {
            (0.0..slice["dur"].as_f64().unwrap())
                .contains(&(arrow["ts"].as_f64().unwrap() - slice["ts"].as_f64().unwrap()))
        };
        events("X")
            .filter(|slice| slice["pid"] == arrow["pid"] && slice["tid"] == arrow["tid"])
            .find(encloses)
            .unwrap()["name"]
            .clone()
    };
    assert_eq!(
        events("X").filter(|slice| !slice["args"]["sqe"].is_null()).count() as u64,
        rig.npu().statistics().sqes
    );
    assert_eq!(events("f").count(), events("X").filter(|slice| slice["name"] == "wait").count());
    for (start, end) in events("s").zip(events("f")) {
        assert_eq!(
            (&start["id"], slice_at(start), slice_at(end)),
            (&end["id"], "record".into(), "wait".into())
        );
    }
    assert!(events("X").all(|slice| {
        events("M").any(|track| track["pid"] == slice["pid"] && track["tid"] == slice["tid"])
    }));
    assert_eq!(
        events("X")
            .filter(|slice| slice["name"] == "MC2 wait for turn 4"
                || slice["name"] == "MC2 finish of turn 3")
            .count(),
        4
    );
    assert_eq!(events("i").next().unwrap()["name"], quoted.message);
}
