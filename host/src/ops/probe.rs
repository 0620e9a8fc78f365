//! What `aicpu doctor` needs beyond the operators. None of it is public API.

use std::time::Duration;

use aicpu_shared::control::Poll;
use aicpu_shared::operator::{COMMON_LANE, Probe};

use crate::comm::Operation;
use crate::control::Tables;
use crate::{Buffer, Communicator, Fault, Result, Stream};

#[doc(hidden)]
impl Communicator {
    /// Queues one of the doctor's experiments on these buffers.
    pub fn probe(&self, args: Probe, buffers: &[&Buffer<u8>], stream: &Stream) -> Result {
        let rank = &self.rank;
        let locals = Vec::from_iter(buffers.iter().map(|buffer| buffer.region.clone()));
        locals.iter().try_for_each(|local| self.device().require_own("buffer", local.device()))?;
        let tables = Tables::of_locals(&locals);
        tables.check_size(<Probe as aicpu_shared::launch::Args>::STAMP)?;
        let peer = matches!(args.experiment, Probe::WRITE | Probe::READ | Probe::LIST)
            .then_some(args.peer);
        peer.iter().try_for_each(|&peer| rank.require_other(peer))?;
        let helpers = usize::from(args.experiment == Probe::RELAY);
        rank.ensure_resources(helpers, peer.map(|peer| (peer, COMMON_LANE)))?;
        Operation::new(rank, stream, "Probe", None)?.launch(&args, tables)
    }

    /// Returns the kernel's first fault as the driver reported it. Unlike a wait, this aborts
    /// nothing.
    pub fn probe_fault(&self) -> Result<Option<Fault>> {
        Ok(self.rank.context.control(&Poll {})?.failure.fault.fault())
    }
}

#[doc(hidden)]
impl Stream {
    /// Asks only the runtime whether the stream drains within `limit`, without polling any kernel.
    pub fn probe_drained(&self, limit: Duration) -> Result<bool> {
        self.inner.raw.synchronize(Some(limit))
    }
}
