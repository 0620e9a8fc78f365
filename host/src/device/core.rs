//! What the code of a compute task can do, as the stand-in for an AI core.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::buffer::{Buffer, Region};
use super::handle::Device;
use super::stream::Held;
use crate::runtime::{CoreCall, StreamHandle};
use crate::{Element, Result, require};

/// The most bytes in one call to the virtual NPU.
const PIECE_BYTES: usize = 1 << 20;
/// The machine stands still while the code runs, so this many loads in a row are an endless loop.
const MOST_LOADS: u32 = 100_000;

/// The AI core that the code of a [compute task](crate::Stream::compute) stands in for.
///
/// The checker counts each access as one of the task's. Only [`spend`](Self::spend) and
/// [`wait`](Self::wait) let modelled time pass. Every call fails once the stream's work has been
/// discarded.
pub struct Core {
    pub(super) device: Device,
    pub(super) task: (StreamHandle, u64),
    /// The memory that the task has used. Its stream keeps this until it is seen to have finished.
    pub(super) used: Arc<Mutex<Held>>,
    /// How many loads there have been since time last passed.
    pub(super) loads: Cell<u32>,
}

impl Core {
    /// The device that the task runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Reads a buffer.
    pub fn read<T: Element>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut elements = buffer.zeros()?;
        let pieces = elements.as_mut_bytes().chunks_mut(PIECE_BYTES);
        for (address, piece) in (self.hold(&buffer.region)?..).step_by(PIECE_BYTES).zip(pieces) {
            self.call(CoreCall::Read(address), &[], piece)?;
        }
        Ok(elements)
    }

    /// Overwrites a buffer with `elements`.
    pub fn write<T: Element>(&self, buffer: &Buffer<T>, elements: &[T]) -> Result {
        buffer.require_filled_by(elements)?;
        let pieces = elements.as_bytes().chunks(PIECE_BYTES);
        for (address, piece) in (self.hold(&buffer.region)?..).step_by(PIECE_BYTES).zip(pieces) {
            self.call(CoreCall::Write(address), piece, &mut [])?;
        }
        Ok(())
    }

    /// Reads the flag or counter at `index`, which others may write at any time. Whatever its writer
    /// did before is then visible.
    pub fn load<T: Element>(&self, buffer: &Buffer<T>, index: usize) -> Result<T> {
        self.loads.update(|loads| loads.saturating_add(1));
        require!(
            self.loads.get() <= MOST_LOADS,
            "a compute task has made {MOST_LOADS} loads in no modelled time, so nothing can change \
             what it sees: wait for the word, or spend time between the loads"
        );
        let mut value = T::new_zeroed();
        self.call(CoreCall::Load(self.word(buffer, index)?), &[], value.as_mut_bytes())?;
        Ok(value)
    }

    /// Writes the flag or counter at `index`, which others may read at any time. That publishes the
    /// task's earlier writes.
    pub fn store<T: Element>(&self, buffer: &Buffer<T>, index: usize, value: T) -> Result {
        self.call(CoreCall::Store(self.word(buffer, index)?), value.as_bytes(), &mut [])
    }

    /// Blocks until a [`load`](Self::load) would give a value that satisfies `until`, and returns it.
    /// It fails if the word does not change for a day, which a virtual clock may pass at once.
    pub fn wait<T: Element>(
        &self,
        buffer: &Buffer<T>,
        index: usize,
        until: impl Fn(T) -> bool,
    ) -> Result<T> {
        let (address, mut value) = (self.word(buffer, index)?, T::new_zeroed());
        self.call(CoreCall::Load(address), &[], value.as_mut_bytes())?;
        while !until(value) {
            let seen = value;
            self.call(CoreCall::AwaitChange(address), seen.as_bytes(), value.as_mut_bytes())?;
            self.loads.set(0);
        }
        Ok(value)
    }

    /// Lets `duration` of modelled time pass, as the time that a real core would compute for.
    pub fn spend(&self, duration: Duration) -> Result {
        self.call(CoreCall::Spend(duration), &[], &mut []).map(|()| self.loads.set(0))
    }

    fn word<T: Element>(&self, buffer: &Buffer<T>, index: usize) -> Result<u64> {
        self.hold(&buffer.slice(index..=index)?.region)
    }

    /// Keeps `region` alive for the task, and returns its address.
    fn hold(&self, region: &Region) -> Result<u64> {
        self.device.require_own("buffer", region.device())?;
        if !region.is_borrowed() {
            let memory = region.keep_alive();
            self.used.lock().insert(Arc::as_ptr(&memory).addr(), memory);
        }
        Ok(region.address)
    }

    pub(super) fn call(&self, call: CoreCall, input: &[u8], output: &mut [u8]) -> Result {
        self.device.call(|runtime, id| runtime.core_call(id, self.task, call, (input, output)))
    }
}
