//! Properties of the codec. The vendor's bytes are compared in the root crate's `tests/cli/sqe.rs`,
//! and the decoder is fuzzed in `sim/src/tests`.

use aicpu_shared::DataType;
use aicpu_shared::sqe::{EncodeError, EngineOp, Generation, Opcode, Task};

const GENERATIONS: [Generation; 2] = [Generation::A3, Generation::A5];

#[test]
fn no_flipped_bit_goes_unnoticed() {
    let tasks = [
        Task::NotifyWait { notify_id: 5, timeout: 9 },
        Task::NotifyRecordRemote { addr: 0x1000 },
        Task::Sdma { src: 64, dst: 128, len: 12, reduce: None, link_type: 1, qos: 6 },
        Task::CondWait { wait_addr: 8, value_addr: 16, last: true },
    ];
    for (generation, task) in GENERATIONS.into_iter().flat_map(|g| tasks.map(|task| (g, task))) {
        let sqe = task.encode(generation, 0).unwrap();
        for bit in (0..512).filter(|bit| !(32..64).contains(bit)) {
            let mut damaged = sqe;
            damaged.0[bit / 64] ^= 1 << (bit % 64);
            assert_ne!(
                damaged.decode(generation),
                sqe.decode(generation),
                "{generation} {task:?} bit {bit}"
            );
        }
    }
}

#[test]
fn values_that_do_not_fit_are_refused() {
    let too_wide = |task: Task, generation| match task.encode(generation, 0) {
        Err(EncodeError::TooWide { field, bits, .. }) => (field, bits),
        other => panic!("{task:?} gave {other:?}"),
    };
    assert_eq!(
        too_wide(Task::NotifyRecord { notify_id: 1 << 13 }, Generation::A3),
        ("notify_id", 13)
    );
    assert_eq!(
        too_wide(Task::NotifyRecord { notify_id: 1 << 17 }, Generation::A5),
        ("notify_id", 17)
    );
    assert_eq!(too_wide(Task::NotifyRecordRemote { addr: 1 << 49 }, Generation::A5), ("addr", 49));
    assert_eq!(
        too_wide(Task::CondWrite { write_addr: 0, value_addr: 1 << 49 }, Generation::A3),
        ("value_addr", 49)
    );

    let sdma = |len, reduce| {
        Task::Sdma { src: 0, dst: 0, len, reduce, link_type: 0, qos: 6 }.encode(Generation::A3, 0)
    };
    assert_eq!(sdma(0, None), Err(EncodeError::Zero { field: "len" }));
    assert_eq!(
        sdma(6, Opcode::new(DataType::F32, EngineOp::Sum)),
        Err(EncodeError::Misaligned { element: 4 })
    );
}

#[test]
fn s1_type_numbers_without_a_type_are_refused() {
    let known: Vec<u8> = (0..=255).filter(|&code| DataType::from_code(code).is_some()).collect();
    assert_eq!(known, Vec::from_iter(0..12));
    let sizes: Vec<u64> = DataType::ALL.iter().map(|data_type| data_type.size()).collect();
    assert_eq!(sizes, [1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2]);
}
