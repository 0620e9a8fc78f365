//! The transport for HCCS, SIO and PCIe. The peer's memory and notifies are mapped into this
//! device's address space, so every transfer and record is an SQE on the calling thread's queue.

use aicpu_shared::control::{ChannelDescriptor, NotifyDescriptor};
use aicpu_shared::sqe::ADDRESS_BITS;

use super::interface::{Endpoint, Transport};
use super::primitive::Step;
use crate::queue::dma::{Dma, MAX_SQE_BYTES};
use crate::queue::writer::Queue;
use crate::raw::check::check_width;
use crate::raw::driver::{self, LocalDevice};
use crate::{Fault, Generation, Result};

pub struct Mapped {
    /// The address of a `u32` that is 1. Between the servers of a super-pod a record is a copy of
    /// it, so that a broken link fails the record.
    one: u64,
}

impl Mapped {
    /// Finds the addresses of the peer's notifies, and completes `end`.
    pub fn connect(
        end: &mut Endpoint,
        descriptor: &ChannelDescriptor,
        device: (LocalDevice, Generation),
        one: u64,
    ) -> Result<Self> {
        let by_copy = descriptor.remote.iter().any(|notify| is_mapped(notify, device.1));
        (end.max_sqe_bytes, end.record_is_sqe) = (MAX_SQE_BYTES, !by_copy);
        for (address, notify) in end.remote_notifies.iter_mut().zip(&descriptor.remote) {
            *address = Self::address_of(notify, device)?;
        }
        Ok(Self { one })
    }

    /// The address through which this device records one of the peer's notifies.
    #[inline(never)]
    pub fn address_of(
        notify: &NotifyDescriptor,
        (device, generation): (LocalDevice, Generation),
    ) -> Result<u64> {
        let register = if generation == Generation::A3 {
            driver::claim_notify(notify)?
        } else {
            notify.address
        };
        if is_mapped(notify, generation) {
            return device.map_notify(notify);
        }
        check_width(register, ADDRESS_BITS.into())
    }
}

/// Whether a notify is on another server of a super-pod, and so is reached as memory.
fn is_mapped(notify: &NotifyDescriptor, generation: Generation) -> bool {
    generation == Generation::A3 && notify.flag & NotifyDescriptor::OTHER_SERVER != 0
}

impl Transport for Mapped {
    fn submit_step(&self, queue: Queue, end: &Endpoint, step: &Step) -> Result {
        for part in step.dma.into_iter().flat_map(Dma::parts) {
            queue.push::<8>(part.builder(end.link))?;
        }
        match step.notify.map(|index| end.notify(index)).transpose()?.map(|(_, address)| address) {
            Some(to) if end.record_is_sqe => queue.push::<4>(move |sqe| sqe.write_value(to, 1)),
            Some(to) => {
                let record = Dma { to, from: self.one, len: 4, reduce: None };
                queue.push::<8>(record.builder(end.link))
            }
            None => Ok(()),
        }
    }

    /// A queue finishes each task before it starts the next, so this needs no entry.
    fn fence(&self, queue: Queue, _: &Endpoint) -> Result {
        queue.thread.require_queue().map(drop)
    }

    fn drain(&self, _: Queue, _: &Endpoint) -> Result {
        Err(Fault::DrainNeedsNic {})
    }
}
