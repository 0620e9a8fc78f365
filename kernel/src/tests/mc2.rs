use std::vec::Vec;

use aicpu_shared::sqe::Task;

use super::rig::{GENERATIONS, Setup, memory};
use crate::{Fault, Launch, Mc2Handler, Pacing, Result};

const BLOCK: u64 = 0x7000_0000;

fn handler<'l, 'a>(
    launch: &'l Launch<'a>,
    steps: u32,
    step_size: u32,
    repeats: u32,
) -> Result<Mc2Handler<'l, 'a>> {
    let table_bytes = 4 * (u64::from(steps) * u64::from(repeats) + 1);
    Mc2Handler::new(
        launch.main(),
        memory(BLOCK, 128 + table_bytes),
        Pacing { steps, step_size, repeats, reserved: 0 },
    )
}

/// Each task as `('w', turn)` for a wait, `('W', turn)` for one that resets, or `('f', turn)` for a finish.
fn turns(tasks: &[Task]) -> Vec<(char, u64)> {
    let turn = |value_addr: u64| (value_addr - BLOCK - 128) / 4;
    Vec::from_iter(tasks.iter().map(|task| match *task {
        Task::CondWait { wait_addr, value_addr, last } if wait_addr == BLOCK + 8 => {
            (if last { 'W' } else { 'w' }, turn(value_addr))
        }
        Task::CondWrite { write_addr, value_addr } if write_addr == BLOCK + 72 => {
            ('f', turn(value_addr))
        }
        other => panic!("{other:?}"),
    }))
}

/// The last row also needs table entry 8192, which the vendor's table lacks.
#[test]
fn m1_waits_and_writes_give_the_vendors_turns() {
    let rows = [
        (4, 1, 1, Vec::from_iter(1..=4), 1..=4),
        (4, 2, 2, [6, 8].into(), 5..=8),
        (8, 8, 3, [24].into(), 17..=24),
        (1, 1, 5, [5].into(), 5..=5),
        (256, 1, 32, Vec::from_iter(7937..=8192), 7937..=8192),
    ];
    for (generation, (ranks, step_size, repeat, waits, writes)) in
        GENERATIONS.into_iter().flat_map(|generation| rows.clone().map(|row| (generation, row)))
    {
        let tasks = Setup { generation, ..Setup::default() }.build().tasks_of(|launch| {
            let mut handler = handler(launch, ranks, step_size, repeat)?;
            handler.start_repeat(repeat)?;
            (0..ranks).try_for_each(|step| handler.wait(step).and_then(|()| handler.write()))
        });
        let (finishes, stalls): (Vec<_>, Vec<_>) =
            turns(&tasks).into_iter().partition(|(kind, _)| *kind == 'f');
        assert_eq!(Vec::from_iter(stalls.iter().map(|(_, turn)| *turn)), waits);
        assert_eq!(Vec::from_iter(finishes.iter().map(|(_, turn)| *turn)), Vec::from_iter(writes));
    }
}

#[test]
fn an_absent_handler_and_a_step_size_of_zero_wait_for_nothing() {
    let tasks = Setup::default().build().tasks_of(|launch| {
        let mut absent = Mc2Handler::absent();
        absent
            .start_repeat(0)
            .and(absent.wait(99))
            .and(absent.wait_before(0))
            .and(absent.write())?;
        let mut unpaced = handler(launch, 2, 0, 1)?;
        unpaced
            .start_repeat(1)
            .and(unpaced.wait(0))
            .and(unpaced.wait_before(0))
            .and(unpaced.write())
    });
    assert_eq!(turns(&tasks), [('f', 1)]);
}

#[test]
fn m2_m3_a_write_stays_inside_its_repeat() {
    let tasks = Setup::default().build().tasks_of(|launch| {
        let mut handler = handler(launch, 2, 1, 3)?;
        assert_eq!(handler.write(), Err(Fault::BadTurn { repeat: 0, step: 0, steps: 2 }));
        assert!(
            handler.wait(0).is_err()
                && handler.start_repeat(0).is_err()
                && handler.start_repeat(4).is_err()
        );
        for repeat in [1, 3] {
            handler.start_repeat(repeat).and(handler.write()).and(handler.write())?;
            assert_eq!(
                handler.write(),
                Err(Fault::BadTurn { repeat: repeat.into(), step: 2, steps: 2 })
            );
            assert!(handler.wait(2).is_err());
        }
        Ok(())
    });
    assert_eq!(turns(&tasks), [('f', 1), ('f', 2), ('f', 5), ('f', 6)]);
}

#[test]
fn m4_a_group_is_waited_for_before_its_first_step_and_the_last_wait_resets() {
    let tasks = Setup::default().build().tasks_of(|launch| {
        let mut handler = handler(launch, 4, 2, 1)?;
        handler.start_repeat(1)?;
        (0..4).try_for_each(|step| handler.wait_before(step).and_then(|()| handler.write()))
    });
    assert_eq!(turns(&tasks), [('w', 2), ('f', 1), ('f', 2), ('W', 4), ('f', 3), ('f', 4)]);
}

#[test]
fn m1_m5_a_pacing_that_cannot_work_is_refused_at_once() {
    Setup::default().build().tasks_of(|launch| {
        for (steps, step_size, repeats) in [(4, 3, 1), (256, 1, 256), (4, 1, 0), (0, 1, 1)] {
            assert!(matches!(
                handler(launch, steps, step_size, repeats).err(),
                Some(Fault::BadPacing { .. })
            ));
        }
        let pacing = Pacing { steps: 4, step_size: 1, repeats: 1, reserved: 0 };
        for short in [memory(0, 0), memory(BLOCK, 128 + 16)] {
            assert!(matches!(
                Mc2Handler::new(launch.main(), short, pacing).err(),
                Some(Fault::OutOfBounds { .. })
            ));
        }
        handler(launch, 255, 1, 257).map(drop)
    });
}
