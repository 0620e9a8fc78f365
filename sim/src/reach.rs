//! Which memory a queue's tasks may touch, and who hears of it when they do.

use aicpu_runtime::calls::code;
use aicpu_shared::completion::{ErrorType, SDMA_READ_UNANSWERED, SDMA_WRITE_UNANSWERED};

use crate::checker::{Actor, COMMIT_BYTES, Touch};
use crate::machine::Machine;
use crate::queue::{QueueKey, TaskFailure};

impl Machine {
    /// Checks that a queue may touch a range, and tells the checker that it does.
    pub fn reach(
        &mut self,
        key: QueueKey,
        address: u64,
        len: u64,
        touch: Touch,
    ) -> Result<(), TaskFailure> {
        let device = self.queues[key].device;
        let error_code = if matches!(touch, Touch::Read | Touch::Poll) {
            SDMA_READ_UNANSWERED
        } else {
            SDMA_WRITE_UNANSWERED
        };
        let failure = |reason: &str| TaskFailure {
            error_code,
            ..TaskFailure::new(
                ErrorType::EXCEPTION,
                format!("{len} bytes at {address:#x} {reason}"),
            )
        };
        let Some(allocation) = self.memory.find(address, len) else {
            self.note_stray(Actor::Queue(key), address, len);
            return Err(failure("are not inside a live allocation"));
        };
        let (owner, start) = (allocation.device, allocation.address());
        if owner != device
            && (!self.may_reach(device, owner)
                || (self.is_a5() || self.are_apart(device, owner))
                    && !allocation.mapped_for.contains(&device))
        {
            return Err(failure("belong to a device that this one has no mapping of"));
        }
        if self.link_is_broken(device, owner) {
            return Err(failure("are behind a link that is down").with_status(code::LINK_FAULT));
        }
        self.check(|checker| checker.touch(Actor::Queue(key), start, address, len, touch));
        Ok(())
    }

    pub fn note_stray(&mut self, actor: Actor, address: u64, len: u64) {
        if self.checker.is_some() && self.memory.was_freed(address) {
            self.check(|checker| checker.touch_freed(actor, address, len));
        }
    }

    pub fn store(
        &mut self,
        key: QueueKey,
        address: u64,
        bytes: &[u8],
        touch: Touch,
    ) -> Result<(), TaskFailure> {
        self.reach(key, address, bytes.len() as u64, touch)?;
        self.memory.write(address, bytes);
        self.tracker.clear(address, bytes.len() as u64);
        self.written(Actor::Queue(key), address, bytes.len() as u64);
        Ok(())
    }

    /// A write has landed, which may be the commit that a program waits for.
    pub fn written(&mut self, actor: Actor, address: u64, len: u64) {
        self.wake_programs(address, len);
        if let Some(checker) = &mut self.checker
            && COMMIT_BYTES.contains(&len)
        {
            let mut value = [0; 2];
            self.memory.read(address, &mut value);
            checker.release_counter(
                actor,
                self.memory.find(address, len).map_or(0, |found| found.address()),
                address,
                u16::from_le_bytes(value),
            );
        }
    }
}
