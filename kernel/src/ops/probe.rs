//! Minimal tests of each hardware feature, for `aicpu doctor`.

use aicpu_shared::operator::Probe;

use super::argument;
use super::compact::Compact;
use super::message::join;
use crate::{
    DataType, Fault, Launch, NotifyIndex, Primitive, ReduceOp, Reduction, Result, Timeout,
};

const DRAIN_LIMIT: Timeout = Timeout::from_wire(10);

/// See [`Probe`].
pub fn probe_entry(launch: &Launch, args: &Probe) -> Result {
    let (main, result, source) = (launch.main(), launch.local(0)?, launch.local(1)?);
    match args.experiment {
        Probe::COPY => Compact(main).copy(result, source),
        Probe::REDUCE => {
            let data_type = argument(1, args.data_type, DataType::from_code)?;
            let op = argument(2, args.op, ReduceOp::from_code)?;
            main.reduce(result, source, Reduction::new(data_type, op)?)
        }
        Probe::RELAY => {
            let (helper, middle) = (launch.helper(1)?, launch.local(2)?);
            // The helper starts first, so only its wait keeps it from copying stale bytes.
            helper.wait(NotifyIndex(0))?;
            Compact(helper).copy(result, middle)?;
            helper.launch()?;
            Compact(main).copy(middle, source)?;
            main.record(helper, NotifyIndex(0))?;
            join(main, helper)
        }
        Probe::EXPIRE => {
            main.wait(NotifyIndex(0))?;
            Compact(main).copy(result, source)
        }
        Probe::TOUCH => {
            let (stored, copied) = (launch.local(2)?, launch.local(3)?);
            stored.store(0, source.load::<u64>(0)?)?;
            Compact(main).copy(copied, stored)?;
            main.join(DRAIN_LIMIT)?;
            result.store(0, copied.load::<u64>(0)?)
        }
        Probe::WRITE => {
            let peer = launch.channel(args.peer)?;
            Compact(main).write(peer, peer.inbox().slice(0, source.len())?, source)
        }
        Probe::READ => {
            let peer = launch.channel(args.peer)?;
            Compact(main).read(peer, result, peer.outbox().slice(0, result.len())?)
        }
        Probe::LIST => {
            let (peer, len) = (launch.channel(args.peer)?, source.len());
            let (inbox, outbox) = (peer.inbox(), peer.outbox());
            let sum = Some(Reduction::new(DataType::F32, ReduceOp::Sum)?);
            let write = |destination, reduce| Primitive::Write {
                destination,
                source,
                reduce,
                notify: None,
            };
            let read =
                |destination, source, reduce| Primitive::Read { destination, source, reduce };
            let steps = [
                write(inbox.slice(0, len)?, None),
                write(inbox.slice(len, len)?, sum),
                read(result.slice(0, len)?, outbox.slice(2 * len, len)?, None),
                read(result.slice(len, len)?, outbox.slice(3 * len, len)?, sum),
            ];
            main.transfer(peer, &steps)
        }
        other => Err(Fault::BadArgument { index: 0, value: other.into() }),
    }
}
