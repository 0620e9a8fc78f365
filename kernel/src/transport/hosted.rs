//! The transport for channels that HCCL has connected, over any link. Every transfer and record is
//! a call of one of its primitives, on one of its threads.

use aicpu_shared::hosted::NativeOnly;

use super::interface::{Endpoint, Transport};
use super::primitive::Step;
use crate::queue::dma::{Dma, MAX_SQE_BYTES};
use crate::queue::writer::Queue;
use crate::raw::primitives::ThreadHandle;
use crate::{Fault, LinkType, NotifyId, Result};

pub struct Hosted;

impl Hosted {
    /// Completes `end`, which has HCCL's channel.
    pub fn connect(end: &mut Endpoint) -> Self {
        end.max_sqe_bytes = MAX_SQE_BYTES;
        end.record_is_sqe = true;
        for (index, id) in (0..).zip(&mut end.local_notifies) {
            *id = NotifyId(end.hosted.first_notify.wrapping_add(index));
        }
        Self
    }
}

fn hccl_thread(queue: Queue) -> Result<ThreadHandle> {
    queue.thread.hosted().ok_or(Fault::HostThread { handle: queue.thread.id.0 })
}

/// Refuses a transfer that the link lacks. Over RoCE, HCCL takes only its own buffer as the local
/// end. It has no way to wait for a read, which ends after the thread's next task has started.
#[inline(always)]
pub fn check_transfer(end: &Endpoint, is_write: bool, dma: Dma) -> Result {
    let is_staged = || end.hccl_buffer.holds(dma.from, dma.len);
    match end.link {
        LinkType::Roce if !is_write => Err(NativeOnly::ReadOverRoce.into()),
        LinkType::Roce if !is_staged() => Err(NativeOnly::UnstagedOverRoce.into()),
        _ => Ok(()),
    }
}

/// As [`check_transfer`], for any step.
pub fn check_step(end: &Endpoint, step: &Step) -> Result {
    step.dma
        .filter(|dma| dma.len != 0)
        .map_or(Ok(()), |dma| check_transfer(end, step.is_write, dma))
}

impl Transport for Hosted {
    /// A write with a notify is two calls, since only an A5's links have one that does both.
    fn submit_step(&self, queue: Queue, end: &Endpoint, step: &Step) -> Result {
        let (thread, channel) = (hccl_thread(queue)?, end.hosted.handle);
        check_step(end, step)?;
        for part in step.dma.into_iter().flat_map(Dma::parts) {
            thread.transfer(channel, step.is_write, part.operands())?;
            queue.after_primitive()?;
        }
        let Some(index) = step.notify else { return Ok(()) };
        thread.record_peer(channel, end.notify(index)?.0.0).and_then(|()| queue.after_primitive())
    }

    fn fence(&self, queue: Queue, end: &Endpoint) -> Result {
        hccl_thread(queue)?.fence(end.hosted.handle)
    }

    fn drain(&self, queue: Queue, end: &Endpoint) -> Result {
        hccl_thread(queue)?.drain(end.hosted.handle).and_then(|()| queue.after_primitive())
    }
}
