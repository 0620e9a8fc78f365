//! Generates queue entries of every kind, and fuzzes the decoder with them.

use aicpu_shared::DataType;
use aicpu_shared::sqe::program::{self, Instruction, Words};
use aicpu_shared::sqe::{CountOp, EngineOp, Generation, Opcode, Sqe, Task};
use fastrand::Rng;
use zerocopy::IntoBytes;

use super::cases::{fuzz, odd_number};

const COUNT_OPS: [CountOp; 4] =
    [CountOp::Store, CountOp::Or, CountOp::WaitBits, CountOp::WaitEqual];

/// The addresses and notify ids that most generated entries use.
pub struct Names {
    pub addresses: Vec<u64>,
    pub notifies: Vec<u32>,
}

impl Names {
    fn address(&self, random: &mut Rng) -> u64 {
        let address = *random.choice(&self.addresses).unwrap();
        match random.u8(..16) {
            0 => odd_number(random, address),
            1..8 => address + 8 * random.u64(..8),
            _ => address,
        }
    }

    /// Builds a program from pieces of the two known ones, with some bits flipped.
    fn program(&self, random: &mut Rng) -> Words {
        let wait = program::wait(self.address(random), self.address(random), true);
        let write = program::write(self.address(random), self.address(random));
        let mut words = Vec::new();
        while words.len() < 12 {
            let pieces =
                [&wait[..2], &wait[2..4], &wait[4..5], &wait[5..9], &write[..6], &write[6..7]];
            let first = words.len();
            words.extend(random.choice(pieces).unwrap());
            words[first] ^= if random.u8(..3) == 0 { 1 << random.u8(7..23) } else { 0 };
        }
        words[..12].try_into().unwrap()
    }

    pub fn task(&self, random: &mut Rng) -> Task {
        let (addr, other) = (self.address(random), self.address(random));
        let mut number = |usual: u32| {
            if random.u8(..8) == 0 { odd_number(random, usual.into()) as u32 } else { usual }
        };
        let (index, value, len) = (number(0), number(1), number(64));
        let notify_id = random.choice(&self.notifies).unwrap().wrapping_add(index);
        let (data_type, op) = (random.choice(DataType::ALL), random.choice(EngineOp::ALL));
        let reduce = Opcode::new(*data_type.unwrap(), op.unwrap()).filter(|_| random.bool());
        let (a, b) = (random.u8(..), random.u8(..16));
        match random.u8(..24) {
            0..3 => Task::NotifyRecord { notify_id },
            3 => Task::NotifyWait { notify_id, timeout: value * u32::from(b % 2) },
            4..6 => Task::NotifyRecordRemote { addr },
            6 => Task::WriteValue { addr, value: len },
            7..9 => Task::Count { op: random.choice(COUNT_OPS).unwrap(), notify_id, value },
            9 => Task::RdmaDoorbell { addr, value: other, wr_len: len, rdma_type: a },
            10 => Task::UbDoorbell { jetty_id: len as u16, func_id: a, die_id: b % 2, pi: 7 },
            11 => Task::Flip { flip_num: value as u16 },
            12 => Task::Placeholder,
            13 => Task::CondWait { wait_addr: addr, value_addr: other, last: random.bool() },
            14 => Task::CondWrite { write_addr: addr, value_addr: other },
            15..19 => Task::Program { words: self.program(random) },
            _ => Task::Sdma { src: addr, dst: other, len, reduce, link_type: a % 8, qos: b },
        }
    }

    /// Returns a random task and its well-formed entry.
    pub fn entry(&self, random: &mut Rng, generation: Generation, id: u32) -> (Task, Sqe) {
        let mut tasks = std::iter::repeat_with(|| self.task(random));
        tasks.find_map(|task| Some((task, task.encode(generation, id).ok()?))).unwrap()
    }
}

pub fn damage(sqe: &mut Sqe, random: &mut Rng) {
    let word = random.usize(..8);
    match random.u8(..8) {
        0 => sqe.0[word] = odd_number(random, sqe.0[word]),
        1 => random.fill(&mut sqe.as_mut_bytes()[8 * word..]),
        2 => sqe.0[0] ^= random.u64(..64),
        _ => sqe.0[word] ^= 1 << random.u8(..64),
    }
}

#[test]
fn fuzz_the_decoder() {
    fuzz((20_000, 1), &[("usual", 15), ("unusual", 15), ("refused", 5)], |random| {
        let names = Names {
            addresses: vec![random.u64(..1 << 49) & !7, random.u64(..1 << 49)],
            notifies: vec![random.u32(..1 << 13), random.u32(..1 << 17)],
        };
        let (generation, id) =
            ([Generation::A3, Generation::A5][random.usize(..2)], random.u32(..));
        let (task, mut sqe) = names.entry(random, generation, id);
        let decoded = sqe.decode(generation).unwrap();
        assert_eq!((decoded.task.encode(generation, id), decoded.unusual_byte), (Ok(sqe), None));
        // Some tasks have two names, and some have fields that a generation lacks.
        let plain = matches!(
            task,
            Task::NotifyRecord { .. }
                | Task::NotifyWait { .. }
                | Task::Count { .. }
                | Task::UbDoorbell { .. }
                | Task::CondWait { .. }
                | Task::CondWrite { .. }
        );
        assert!(!plain || decoded.task == task, "{task:?} came back as {decoded:?}");

        (0..random.u8(1..4)).for_each(|_| damage(&mut sqe, random));
        for at in 0..16 {
            let next = Instruction::decode(&sqe.program(), at).map(|(_, next)| next);
            assert!(next.is_none_or(|next| (at + 1..=12).contains(&next)));
        }
        let Ok(decoded) = sqe.decode(generation) else { return "refused" };
        assert!(decoded.task.display(generation).to_string().starts_with(decoded.task.kind()));
        let usual = decoded.task.encode(generation, sqe.id()).unwrap();
        let again = usual.decode(generation).unwrap();
        assert_eq!(
            (again.task.encode(generation, sqe.id()), again.unusual_byte),
            (Ok(usual), None)
        );
        let compared = if decoded.task == Task::Placeholder { 16 } else { 64 };
        let differs = (0..compared).find(|&at| sqe.as_bytes()[at] != usual.as_bytes()[at]);
        assert_eq!(decoded.unusual_byte, differs);
        if differs.is_some() { "unusual" } else { "usual" }
    });
}
