//! The interpreter of the programs inside MC2 entries, which poll and write counters in memory.

use aicpu_shared::completion::ErrorType;
use aicpu_shared::sqe::ADDRESS_BITS;
use aicpu_shared::sqe::program::Instruction;

use super::access;
use crate::engine::QueueKey;
use crate::hw::{AccessKind, Actor, Event, Machine, Program, TaskFailure};

/// A program has twelve words and no arithmetic, so one that takes more steps is spinning.
const STEPS_PER_ATTEMPT: usize = 32;
const LOW_BITS: u64 = (1 << ADDRESS_BITS) - 1;

/// Runs a program, and returns whether it has ended. One that spins is retried when the memory that
/// it polls is written.
pub fn run(
    machine: &mut Machine,
    key: QueueKey,
    program: &mut Program,
) -> Result<bool, TaskFailure> {
    for _ in 0..STEPS_PER_ATTEMPT {
        if program.next >= program.words.len() {
            return Ok(true);
        }
        let Some((instruction, next)) = Instruction::decode(&program.words, program.next) else {
            let reason = format!("word {} is not an instruction", program.next);
            return Err(TaskFailure::new(ErrorType::BAD_SQE, reason));
        };
        program.next = next;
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
                access::check(machine, key, AccessKind::Poll, address, bytes as u64)?;
                let mut buffer = [0; 8];
                machine.memory.read(address, &mut buffer[..bytes]);
                let (value, unused_bits) = (u64::from_le_bytes(buffer), 64 - 8 * bytes);
                let extended = ((value << unused_bits) as i64 >> unused_bits) as u64;
                program.set(register, if signed { extended } else { value }, Some(address));
            }
            Instruction::Store { base, offset, value, bytes } => {
                let (address, value) =
                    (registers[base].wrapping_add_signed(offset), registers[value]);
                program.stored = Some(value);
                access::check(machine, key, AccessKind::Signal, address, bytes as u64)?;
                access::store(machine, Actor::Queue(key), address, &value.to_le_bytes()[..bytes]);
            }
            Instruction::Branch { comparison, left, right, target } => {
                program.compared = Some(registers[right]);
                if comparison.holds(registers[left], registers[right]) {
                    program.next = target;
                } else if let Some(address) = program.sources[left] {
                    // The program leaves its polling loop here.
                    let threshold = registers[right] as u16;
                    machine.emit(Event::CounterReached { queue: key, address, threshold });
                }
            }
        }
    }
    machine.polled.extend(program.sources.iter().flatten().map(|&address| (address, key)));
    Ok(false)
}
