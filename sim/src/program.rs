//! The engine that runs the programs inside MC2 entries.

use aicpu_shared::completion::ErrorType;
use aicpu_shared::sqe::program::{Instruction, Words};
use aicpu_shared::sqe::{ADDRESS_BITS, Generation, Sqe};

use crate::agenda::Time;
use crate::checker::{Actor, Touch};
use crate::execute::Progress;
use crate::machine::Machine;
use crate::queue::{QueueKey, TaskFailure};

/// A program has twelve words and no arithmetic, so one that takes longer is spinning.
const STEPS_PER_ATTEMPT: usize = 32;
const LOW_BITS: u64 = (1 << ADDRESS_BITS) - 1;

pub struct Program {
    words: Words,
    next: usize,
    registers: [u64; 8],
    /// The address that each register was loaded from.
    sources: [Option<u64>; 8],
    credit: Option<Time>,
    compared: Option<u64>,
    stored: Option<u64>,
}

impl Program {
    pub fn new(sqe: &Sqe, generation: Generation) -> Self {
        let extra_step = u64::from(generation == Generation::A5);
        let credit = sqe.credit().map(|steps| (u64::from(steps) + extra_step) << 32);
        Self {
            words: sqe.program(),
            next: 0,
            registers: [0; 8],
            sources: [None; 8],
            credit,
            compared: None,
            stored: None,
        }
    }

    /// What the timeline calls it.
    pub fn name(&self) -> &'static str {
        if self.compared.is_some() { "MC2 wait for turn" } else { "MC2 finish of turn" }
    }

    /// The threshold that it waited for, or else the value that it stored.
    pub fn turn(&self) -> Option<u64> {
        self.compared.or(self.stored)
    }

    fn set(&mut self, register: usize, value: u64, source: Option<u64>) {
        if register != 0 {
            (self.registers[register], self.sources[register]) = (value, source);
        }
    }
}

impl Machine {
    pub fn run_program(
        &mut self,
        key: QueueKey,
        program: &mut Program,
    ) -> Result<Progress, TaskFailure> {
        for _ in 0..STEPS_PER_ATTEMPT {
            if program.next >= program.words.len() {
                return Ok(Progress::Done);
            }
            let invalid = || {
                TaskFailure::new(
                    ErrorType::BAD_SQE,
                    format!("word {} is not an instruction", program.next),
                )
            };
            let (instruction, next) =
                Instruction::decode(&program.words, program.next).ok_or_else(invalid)?;
            program.next = next;
            self.step(key, program, instruction)?;
        }
        self.watchers.extend(program.sources.iter().flatten().map(|&address| (address, key)));
        Ok(Progress::Stalled(program.credit))
    }

    fn step(
        &mut self,
        key: QueueKey,
        program: &mut Program,
        instruction: Instruction,
    ) -> Result<(), TaskFailure> {
        let registers = program.registers;
        match instruction {
            Instruction::Nop => {}
            Instruction::SetLow { register, value } => {
                program.set(register, registers[register] & !LOW_BITS | value, None)
            }
            Instruction::SetHigh { register, value } => {
                program.set(register, registers[register] & LOW_BITS | value << ADDRESS_BITS, None)
            }
            Instruction::Load { register, address, bytes, signed } => {
                self.reach(key, address, bytes as u64, Touch::Poll)?;
                let mut buffer = [0; 8];
                self.memory.read(address, &mut buffer[..bytes]);
                let (value, unused_bits) = (u64::from_le_bytes(buffer), 64 - 8 * bytes);
                program.set(
                    register,
                    if signed {
                        ((value << unused_bits) as i64 >> unused_bits) as u64
                    } else {
                        value
                    },
                    Some(address),
                );
            }
            Instruction::Store { base, offset, value, bytes } => {
                program.stored = Some(registers[value]);
                self.store(
                    key,
                    registers[base].wrapping_add_signed(offset),
                    &registers[value].to_le_bytes()[..bytes],
                    Touch::Signal,
                )?;
            }
            Instruction::Branch { comparison, left, right, target } => {
                program.compared = Some(registers[right]);
                if comparison.holds(registers[left], registers[right]) {
                    program.next = target;
                } else if let Some(counter) = program.sources[left] {
                    // Falling out of the loop is what orders the queue after the commit.
                    let start =
                        self.memory.find(counter, 1).map_or(0, |allocation| allocation.address());
                    self.check(|checker| {
                        checker.acquire_counter(
                            Actor::Queue(key),
                            start,
                            counter,
                            registers[right] as u16,
                        )
                    });
                }
            }
        }
        Ok(())
    }

    pub fn wake_programs(&mut self, address: u64, len: u64) {
        if self.watchers.is_empty() {
            return;
        }
        // A watched value is up to eight bytes long.
        let nearby = self
            .watchers
            .range((address.saturating_sub(7), QueueKey::from(slotmap::KeyData::from_ffi(0)))..);
        for (_, key) in
            Vec::from_iter(nearby.copied().take_while(|&(watched, _)| watched < address + len))
        {
            self.watchers.retain(|&(_, watcher)| watcher != key);
            self.retry(key);
        }
        self.workers.kick();
    }
}
