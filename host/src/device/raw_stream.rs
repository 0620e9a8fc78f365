//! A runtime stream, which neither keeps resources alive nor polls.

use std::time::Duration;

use super::handle::Device;
use super::holders::Limited;
use crate::Result;
use crate::runtime::{Side, StreamHandle, StreamTask};

#[derive(Debug)]
pub struct RawStream {
    pub device: Device,
    pub handle: StreamHandle,
    /// Whether dropping this destroys the stream. If not, the program owns it.
    pub owned: bool,
}

impl RawStream {
    pub fn new(device: &Device, side: Side) -> Result<Self> {
        let handle = device.call(|runtime, id| runtime.create_stream(id, side))?;
        device.count(Limited::Streams, 1);
        Ok(Self { device: device.clone(), handle, owned: true })
    }

    pub fn enqueue(&self, task: StreamTask) -> Result {
        self.device.call(|runtime, id| runtime.enqueue(id, self.handle, task))
    }

    /// Returns `false` if `limit` runs out before the stream drains.
    pub fn synchronize(&self, limit: Option<Duration>) -> Result<bool> {
        self.device.call(|runtime, id| runtime.synchronize(id, self.handle, limit))
    }

    /// Whether the stream has drained. It leaves the error of a failed task for the next wait.
    pub fn is_drained(&self) -> Result<bool> {
        self.device.call(|runtime, id| runtime.query_stream(id, self.handle))
    }

    pub fn abort(&self) {
        self.device.release(|runtime, id| runtime.abort_stream(id, self.handle));
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        if self.owned {
            self.device.count(Limited::Streams, -1);
            self.device.release(|runtime, id| runtime.destroy_stream(id, self.handle));
        }
    }
}
