//! The streams that HCCL's calls have queued work on. Waiting for one of them also polls its
//! communicators, whose failures the runtime does not report.

use std::collections::BTreeMap;

use aicpu_host::runtime::StreamHandle;
use aicpu_host::{Device, Result, Stream, foreign};
use parking_lot::Mutex;

/// By device and handle.
static ADOPTED: Mutex<BTreeMap<(u32, u64), Stream>> = Mutex::new(BTreeMap::new());

/// The same [`Stream`] for a handle, until the caller destroys it.
pub fn adopt(device: &Device, handle: u64) -> Result<Stream> {
    let mut adopted = ADOPTED.lock();
    let key = (device.ordinal(), handle);
    if let Some(stream) = adopted.get(&key) {
        return Ok(stream.clone());
    }
    let stream = foreign::stream(device, StreamHandle(handle))?;
    Ok(adopted.entry(key).or_insert(stream).clone())
}
