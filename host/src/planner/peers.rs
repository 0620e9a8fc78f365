//! The ranks to which a schedule needs channels.

use std::collections::BTreeSet;

use aicpu_shared::Fault;
use aicpu_shared::algorithms::{Call, Exchange, Method, Steps};

/// In a piece this long, no rank's share is empty.
const LONG_PIECE: u64 = 1 << 32;

/// The peers of `call.rank`, whatever the size of the call.
pub fn peers(method: Method, call: &Call) -> BTreeSet<u32> {
    let (call, mut found) = (Call { bytes: LONG_PIECE, ..*call }, Peers::default());
    for &route in method.routes {
        method.follow_piece(&call, &mut found, route, LONG_PIECE);
    }
    found.0
}

#[derive(Default)]
struct Peers(BTreeSet<u32>);

impl Steps for Peers {
    fn exchange(&mut self, exchange: &Exchange) -> Result<(), Fault> {
        self.0.extend(exchange.own_transfers().map(|own| own.peer));
        Ok(())
    }
}
