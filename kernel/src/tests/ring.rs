use std::vec::Vec;

use aicpu_shared::completion::{Completion, ErrorType};
use aicpu_shared::sqe::Task;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::FromZeros;

use super::rig::{GENERATIONS, STREAM_ID, Setup, copy_lengths, numbered_copies, with_device};
use crate::{Fault, Generation, LaunchMode, Tag, Timeout};

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_entry_runs_once_and_in_order(
        generation in 0..2_usize,
        depth in prop_oneof![2..20_usize, 120..140_usize, Just(2048), Just(2049)],
        start: usize,
        pace in 1..200_usize,
        launches in prop::collection::vec((0..700_u64, any::<bool>()), 1..5),
    ) {
        let generation = GENERATIONS[generation];
        let rig = Setup { generation, depth, start: start % depth, pace, ..Setup::default() }.build();
        let mut total = 0;
        for (count, eager) in launches {
            let fault = rig.run(|launch| {
                launch.set_mode(if eager { LaunchMode::Eager } else { LaunchMode::Batch }, Tag::DEFAULT)?;
                numbered_copies(launch.main(), total + 1, count)
            });
            prop_assert_eq!(fault, None);
            total += count;
        }
        let entries = rig.entries(0);
        let tasks = Vec::from_iter(entries.iter().map(|sqe| sqe.decode(generation).unwrap().task));
        prop_assert_eq!(copy_lengths(&tasks), Vec::from_iter(1..=total));
        for (number, sqe) in (0..).zip(&entries) {
            prop_assert_eq!(sqe.id(), if generation == Generation::A3 { STREAM_ID | number << 16 } else { 0x8000_0000 + number });
        }
        prop_assert!(with_device(|device| device.doorbells.iter().all(|&(_, entries)| (1..=128).contains(&entries))));
    }

    #[test]
    fn a_discard_takes_back_entries_and_ids_wherever_the_ring_stands(start in 0..40_usize, kept in 0..60_u64, dropped in 1..15_u64) {
        let rig = Setup { depth: 40, start, ..Setup::default() }.build();
        let fault = rig.run(|launch| {
            numbered_copies(launch.main(), 1, kept)?;
            launch.main().join(Timeout::Never)?;
            launch.set_mode(LaunchMode::Batch, Tag::new("dropped"))?;
            numbered_copies(launch.main(), 1000, dropped)?;
            launch.set_mode(LaunchMode::Reserved, Tag::new("dropped"))?;
            numbered_copies(launch.main(), kept + 1, 50)
        });
        prop_assert_eq!(fault, None);
        let entries = rig.entries(0);
        prop_assert!((0..).zip(&entries).all(|(number, sqe)| sqe.id() == 0x8000_0000 + number));
        let tasks = Vec::from_iter(entries.iter().map(|sqe| sqe.decode(Generation::A5).unwrap().task));
        prop_assert_eq!(copy_lengths(&tasks), Vec::from_iter(1..=kept + 50));
    }
}

#[test]
fn an_a3_flip_takes_task_id_zero_after_each_wrap() {
    let rig = Setup { generation: Generation::A3, depth: 2048, ..Setup::default() }.build();
    assert_eq!(rig.run(|launch| numbered_copies(launch.main(), 1, 140_000)), None);
    let entries = rig.entries(0);
    let flips = entries.iter().enumerate().filter_map(|(place, sqe)| {
        match sqe.decode(Generation::A3).unwrap().task {
            Task::Flip { flip_num } => Some((place, flip_num, sqe.id() >> 16)),
            _ => None,
        }
    });
    assert_eq!(Vec::from_iter(flips), [(65536, 1, 0), (131_072, 2, 0)]);
    assert_eq!(entries.len(), 140_000 + 2 + 2);
    assert!((0..).zip(&entries).all(|(number, sqe)| sqe.id() >> 16 == number % 65536));
}

#[test]
fn an_a5_needs_no_flip() {
    let rig = Setup::default().build();
    assert_eq!(rig.tasks_of(|launch| numbered_copies(launch.main(), 1, 70_000)).len(), 70_000);
}

#[test]
fn a_batch_rings_once_for_every_128_entries() {
    let rig = Setup::default().build();
    rig.run(|launch| numbered_copies(launch.main(), 1, 298));
    assert_eq!(with_device(|device| device.doorbells.clone()), [(0, 128), (0, 128), (0, 44)]);
}

#[test]
fn a_queue_that_stays_full_times_out_when_it_was_told_to() {
    let rig = Setup { depth: 8, start: 3, pace: 0, ..Setup::default() }.build();
    let fault = rig.run(|launch| {
        launch.set_queue_timeout(Timeout::seconds(95));
        numbered_copies(launch.main(), 1, 20)
    });
    assert_eq!(fault, Some(Fault::QueueFull { seconds: 95, depth: 8 }));
    assert_eq!(with_device(|device| device.now), 95_000_000_000);
    assert_eq!(rig.entries(0).len(), 7, "one slot stays free");
}

#[test]
fn a_failed_task_ends_the_wait_for_room_and_a_warning_does_not() {
    let completion = |error_type: ErrorType| Completion {
        error_type: error_type.bits(),
        error_code: 9,
        sqe_type: 11,
        ..FromZeros::new_zeroed()
    };
    for (error_type, expected) in [
        (
            ErrorType::EXCEPTION,
            Some(Fault::TaskFailed { error_type: 1, error_code: 9, sqe_type: 11 }),
        ),
        (ErrorType::WARNING, None),
    ] {
        let rig = Setup { depth: 8, start: 0, pace: 1, ..Setup::default() }.build();
        with_device(|device| device.queues[0].failure = Some(completion(error_type)));
        assert_eq!(rig.run(|launch| numbered_copies(launch.main(), 1, 20)), expected);
    }
}
