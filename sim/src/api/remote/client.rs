//! Connecting to a virtual NPU in another process.

use std::fmt::Display;
use std::sync::{Arc, Weak};

use aicpu_runtime::calls::{Calls, visible_devices};
use aicpu_runtime::wire::Address;
use aicpu_runtime::{Error, Result, Runtime};
use parking_lot::Mutex;

use super::connection::{Client, VARIABLE};

/// Returns the virtual NPU of `aicpu launch`, if this process runs under that command. Like
/// CANN, it shows only the devices that `ASCEND_RT_VISIBLE_DEVICES` lists.
pub fn launched() -> Option<Result<Runtime>> {
    static SHARED: Mutex<Weak<Client>> = Mutex::new(Weak::new());
    let (address, mut shared) = (std::env::var(VARIABLE).ok()?, SHARED.lock());
    let rank = aicpu_runtime::env::launcher_ranks().ok().map(|[rank, ..]| rank);
    let connect = || {
        let client = new_client(&address, rank)?;
        let limited = visible_devices().map_or(Ok(()), |list| client.set_visible_devices(&list));
        limited.map(|()| client).map_err(|error| Error::runtime(0, error))
    };
    Some(shared.upgrade().map_or_else(connect, Ok).map(|client| {
        *shared = Arc::downgrade(&client);
        Runtime::over(client)
    }))
}

/// Connects to the virtual NPU at a [`Server`](crate::Server)'s address. The machine treats the
/// runtime as one process, and frees its resources when it is dropped. Its timeouts follow the real
/// clock.
///
/// With a `rank`, the process runs on the server that has the device of that number, and sees only
/// that server's devices. Without one it sees all devices.
pub fn connect(address: &str, rank: Option<u32>) -> Result<Runtime> {
    Ok(Runtime::over(new_client(address, rank)?))
}

fn new_client(address: &str, rank: Option<u32>) -> Result<Arc<Client>> {
    let unusable = |reason: &dyn Display| {
        Error::Rendezvous(format!("the virtual NPU at {address:?} cannot be used: {reason}"))
    };
    let local = Address::parse(address).filter(|address| matches!(address, Address::Local(_)));
    let address = local.ok_or_else(|| unusable(&"that is no server's address"))?;
    Client::connect(address, rank).map(Arc::new).map_err(|error| unusable(&error))
}
