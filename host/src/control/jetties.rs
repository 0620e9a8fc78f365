//! The jetties of one AICPU thread. It has one on each UB port that its rank uses, because the host
//! cannot know which channels a kernel will use on which thread.

use aicpu_runtime::ub::JettyInfo;
use aicpu_shared::control::{JettyDescriptor, UB_PORTS, layout};

use crate::device::{Jetty, Port, Region};
use crate::{Result, ThreadId};

/// The size of the main thread's rings, which is HCOMM's default. Half of it is the longest list
/// that has one doorbell.
const MAIN_BLOCKS: u32 = 32768;
/// Half of this is as many WQEs as a queue has entries, so a jetty is never full before its queue
/// would be on a mapped link.
const OTHER_BLOCKS: u32 = 4096;

#[derive(Default)]
pub struct Jetties {
    /// By the index of their ports among those of the rank.
    all: Vec<Jetty>,
    /// Those that the kernel has not been told of.
    pub untold: Vec<JettyDescriptor>,
    /// The kernel's state of them.
    state: Option<Region>,
}

impl Jetties {
    /// Creates the jetties that `thread` lacks on `ports`. After an error it
    /// has those that were created before.
    pub fn complete(&mut self, thread: ThreadId, ports: &[Port]) -> Result {
        for (port, own) in (0..).zip(ports).skip(self.all.len()) {
            let state = match &self.state {
                Some(state) => state,
                None => self
                    .state
                    .insert(Region::allocate(&own.device, layout::JETTY_BYTES * UB_PORTS as u64)?),
            };
            let jetty = own.jetty(if thread.slot() == 0 { MAIN_BLOCKS } else { OTHER_BLOCKS })?;
            let JettyInfo { id, die, function, ring, blocks, .. } = jetty.info;
            let state = state.address + u64::from(port) * layout::JETTY_BYTES;
            let (die, function) = (die as u16, function as u16);
            self.untold.push(JettyDescriptor {
                thread,
                state,
                ring,
                blocks,
                port,
                id,
                die,
                function,
            });
            self.all.push(jetty);
        }
        Ok(())
    }
}
