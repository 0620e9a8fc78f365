use std::format;
use std::vec::Vec;

use super::rig::{GENERATIONS, Setup, copy_lengths, memory, numbered_copies, with_device};
use crate::{Cached, Fault, Launch, Local, Mc2Handler, NotifyIndex, Pacing, Result, Timeout};

fn buffers(base: u64) -> [Local<'static>; 2] {
    [memory(base, 64), memory(base + 0x1000, 64)]
}

/// Two threads, and addresses inside and outside the buffers.
fn operator(launch: &Launch, [input, output]: [Local; 2]) -> Result {
    let (main, helper) = (launch.main(), launch.helper(1)?);
    main.copy(launch.outbox().slice(0, 8)?, input.slice(56, 8)?)?;
    main.record(helper, NotifyIndex(0))?;
    helper.wait(NotifyIndex(0))?;
    helper.copy(output.slice(16, 8)?, input.slice(0, 8)?)
}

#[test]
fn a_replay_on_moved_buffers_is_what_the_operator_would_have_written() {
    for generation in GENERATIONS {
        let run = |cached: bool| {
            let rig = Setup { generation, ..Setup::default() }.build();
            for (base, expected) in [
                (0x10_0000, Cached::Recorded),
                (0x70_0040, Cached::Replayed),
                (0x2000, Cached::Replayed),
            ] {
                let fault = rig.run(|launch| match cached {
                    true => launch
                        .cached("op", buffers(base), || operator(launch, buffers(base)))
                        .map(|how| assert_eq!(how, expected)),
                    false => operator(launch, buffers(base)),
                });
                assert_eq!(fault, None);
            }
            (rig.entries(0), rig.entries(1))
        };
        assert_eq!(run(true), run(false));
    }
}

#[test]
fn l7_an_abandoned_recording_never_hits() {
    Setup::default().build().tasks_of(|launch| {
        let abandoned = launch.cached("op", buffers(0x1000), || {
            numbered_copies(launch.main(), 1, 2).and(Err(Fault::Custom { code: 1 }))
        });
        assert_eq!(abandoned, Err(Fault::Custom { code: 1 }));
        assert_eq!(launch.cached("op", buffers(0x1000), || Ok(()))?, Cached::Recorded);
        Ok(())
    });
}

#[test]
fn a_full_cache_is_bypassed_and_clearing_makes_room() {
    // Room for ten tasks.
    let rig = Setup { cache_bytes: 800, ..Setup::default() }.build();
    let tasks = rig.tasks_of(|launch| {
        let run = |tag, first, count| {
            launch.cached(tag, buffers(0x1000), || numbered_copies(launch.main(), first, count))
        };
        assert_eq!(
            [run("a", 10, 4)?, run("b", 20, 4)?, run("c", 30, 3)?],
            [Cached::Recorded, Cached::Recorded, Cached::Bypassed]
        );
        launch.clear_cached("a").and(launch.clear_cached("absent"))?;
        assert_eq!(
            [run("c", 30, 3)?, run("b", 0, 0)?, run("c", 0, 0)?],
            [Cached::Recorded, Cached::Replayed, Cached::Replayed]
        );
        Ok(())
    });
    assert_eq!(copy_lengths(&tasks)[11..], [30, 31, 32, 20, 21, 22, 23, 30, 31, 32]);

    rig.tasks_of(|launch| {
        let outcomes = (0..200)
            .map(|tag| launch.cached(&format!("{tag}"), buffers(0x1000), || Ok(())))
            .collect::<Result<Vec<_>>>()?;
        assert_eq!(outcomes.iter().filter(|&&how| how == Cached::Recorded).count(), 128 - 2);
        Ok(())
    });
}

#[test]
fn what_a_replay_would_get_wrong_is_not_replayed() {
    Setup::default().build().tasks_of(|launch| {
        let nothing = || Ok(());
        launch.cached("op", buffers(0x1000), nothing)?;
        assert_eq!(
            launch.cached("op", [memory(0, 64), memory(64, 32)], nothing),
            Err(Fault::CacheMismatch { range: 1, recorded: 64, given: 32 })
        );
        assert_eq!(
            launch.cached("op", [memory(0, 64), memory(32, 64)], nothing),
            Ok(Cached::Bypassed)
        );
        launch.set_notify_timeout(Timeout::Never);
        assert_eq!(launch.cached("op", buffers(0x1000), nothing), Ok(Cached::Recorded));
        assert_eq!(
            launch.cached("outer", buffers(0x1000), || launch.clear_cached("op")),
            Err(Fault::CacheBusy {})
        );
        assert_eq!(
            launch.cached(&"x".repeat(65), buffers(0x1000), nothing),
            Err(Fault::TagTooLong { len: 65, limit: 64 })
        );

        let mut handler = Mc2Handler::new(
            launch.main(),
            memory(0x9000, 256),
            Pacing { steps: 1, step_size: 1, repeats: 1, reserved: 0 },
        )?;
        handler.start_repeat(1)?;
        assert_eq!(
            launch.cached("mc2", buffers(0x1000), || handler.write()),
            Err(Fault::NotCacheable { sqe_type: 20 })
        );
        Ok(())
    });
}

/// Calls `operator` as a built-in one with this `argument`, and returns whether it was replayed.
fn is_replayed(
    launch: &Launch,
    argument: u64,
    buffers: [Local; 2],
    operator: impl Fn() -> Result,
) -> bool {
    let mut has_run = false;
    let run = &mut || {
        has_run = true;
        operator()
    };
    launch.cached_if_repeated([argument; 4], buffers, run).unwrap();
    !has_run
}

#[test]
fn a_repeated_call_is_replayed_from_the_third_on_with_the_same_entries_and_doorbells() {
    let in_place = |base| [memory(base, 64), memory(base + 8, 64)];
    for (generation, place) in GENERATIONS.into_iter().zip([buffers, in_place]) {
        let run = |cached: bool| {
            let rig = Setup { generation, ..Setup::default() }.build();
            for (call, base) in [0x10_0000, 0x70_0040, 0x2000, 0x3010].into_iter().enumerate() {
                let fault = rig.run(|launch| {
                    let twice = || {
                        operator(launch, place(base))?;
                        launch.dispatch_all()?;
                        operator(launch, place(base))
                    };
                    if !cached {
                        return twice();
                    }
                    assert_eq!(is_replayed(launch, 1, place(base), twice), call >= 2);
                    Ok(())
                });
                assert_eq!(fault, None);
            }
            (rig.entries(0), rig.entries(1), with_device(|device| device.doorbells.clone()))
        };
        assert_eq!(run(true), run(false));
    }
}

#[test]
fn a_call_that_differs_in_any_way_is_not_replayed() {
    Setup::default().build().tasks_of(|launch| {
        let call = |argument, buffers| is_replayed(launch, argument, buffers, || Ok(()));
        let [input, output] = buffers(0x1000);
        assert_eq!([(); 3].map(|()| call(1, [input, output])), [false, false, true]);
        assert!(!call(2, [input, output]));
        assert!(!call(1, [input, output.slice(0, 32)?]));
        assert!(!call(1, [input, input]));
        assert!(!call(1, [input, memory(0x2002, 64)]));
        assert!(!call(1, [input, launch.outbox().slice(0, 64)?]));
        assert!(call(1, buffers(0x5000)));
        launch.set_notify_timeout(Timeout::Never);
        assert!(!call(1, [input, output]));
        Ok(())
    });
}

#[test]
fn repeated_calls_use_only_the_room_that_tags_leave() {
    // Room for ten tasks.
    let rig = Setup { cache_bytes: 800, ..Setup::default() }.build();
    let tasks = rig.tasks_of(|launch| {
        let copies = |first, count| move || numbered_copies(launch.main(), first, count);
        let tagged = |tag, first| launch.cached(tag, buffers(0x1000), copies(first, 4));
        let third_is_replayed = |first, count| {
            [(); 3].map(|()| is_replayed(launch, first, buffers(0x1000), copies(first, count)))[2]
        };
        assert_eq!(tagged("a", 10)?, Cached::Recorded);
        assert!(!third_is_replayed(20, 7) && third_is_replayed(30, 6));
        assert_eq!(tagged("b", 40)?, Cached::Recorded);
        assert!(!third_is_replayed(30, 6) && third_is_replayed(50, 2));
        assert_eq!([tagged("a", 0)?, tagged("b", 0)?], [Cached::Replayed; 2]);
        Ok(())
    });
    assert!(copy_lengths(&tasks).ends_with(&[50, 51, 10, 11, 12, 13, 40, 41, 42, 43]));
}

#[test]
fn calls_that_never_repeat_leave_room_for_those_that_do() {
    Setup::default().build().tasks_of(|launch| {
        let call = |argument| is_replayed(launch, argument, buffers(0x1000), || Ok(()));
        assert_eq!([0; 3].map(call), [false, false, true]);
        assert!(!(2..200).any(call));
        assert_eq!([0, 1, 1, 1].map(call), [true, false, false, true]);
        Ok(())
    });
}
