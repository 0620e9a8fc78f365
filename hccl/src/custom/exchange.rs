//! Swaps a few bytes with the peers of the next channels. Operators use it to check that all ranks
//! have made the same call.

use super::state::resources;
use crate::ffi::{c_slice, ensure, export, write_out, write_out_array};
use crate::registry::{HcclComm, communicator};

const MAX_BYTES: u32 = 2048;

export! { "hcomm":
    fn HcclCommAddExchangeInfo(comm: HcclComm, data: *const u8, bytes: u32) {
        let (comm, data) = (communicator(comm)?, c_slice("the data", data, bytes as usize)?);
        ensure!((1..=MAX_BYTES).contains(&bytes), Para, "the information has 1 to {MAX_BYTES} bytes, not {bytes}");
        resources::of(&comm).exchange.lock().own = data.into();
        Ok(())
    }

    fn HcclCommGetExchangeInfo(comm: HcclComm, peer: u32, room: u32, data: *mut u8, bytes: Option<&mut u32>) {
        let comm = communicator(comm)?;
        let exchange = &resources::of(&comm).exchange;
        write_out(bytes, || {
            let channel = exchange.lock().unread.get(&peer).cloned();
            let theirs = channel.map(|channel| channel.peer_note(&comm)).transpose()?.unwrap_or_default();
            let bytes = theirs.len() as u32;
            ensure!(bytes == 0 || bytes == room, Para, "the information of rank {peer} has {bytes} bytes, not {room}");
            write_out_array(data, || Ok(theirs))?;
            exchange.lock().unread.remove(&peer);
            Ok(bytes)
        })
    }

    fn HcclCommResetExchangeInfo(comm: HcclComm) {
        resources::of(&*communicator(comm)?).exchange.lock().own.clear();
        Ok(())
    }
}
