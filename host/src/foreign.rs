//! What the C libraries need: streams and memory that their caller owns. It is not a stable
//! interface.

use crate::buffer::Region;
use crate::runtime::StreamHandle;
use crate::stream::RawStream;
use crate::{Buffer, Device, Result, Stream};

/// A stream that the caller created on `device`, and will destroy.
pub fn stream(device: &Device, handle: StreamHandle) -> Result<Stream> {
    // Only a stream of this device has ids there.
    device.call(|runtime, id| runtime.queue_ids(id, handle))?;
    Ok(Stream::over(RawStream { device: device.clone(), handle, owned: false }))
}

/// Memory that the caller allocated on `device`, and keeps until the work that uses it has run.
pub fn buffer(device: &Device, address: u64, bytes: u64) -> Buffer<u8> {
    Buffer::new(Region::borrowed(device, address, bytes))
}
