//! The streams that this process's program is blocked on, if it makes no calls meanwhile.

use parking_lot::Mutex;

use crate::runtime::{DeviceId, StreamHandle};

static BLOCKED: Mutex<Vec<(DeviceId, StreamHandle)>> = Mutex::new(Vec::new());

/// While this exists, the program makes no call on any communicator until a stream has run. A rank
/// that has not made its call is then part of a deadlock if that stream is.
pub struct Blocked(DeviceId, StreamHandle);

impl Blocked {
    /// Notes that the program begins to wait for `stream`.
    pub fn on(device: DeviceId, stream: StreamHandle) -> Self {
        BLOCKED.lock().push((device, stream));
        Self(device, stream)
    }

    pub(crate) fn streams(device: DeviceId) -> Vec<StreamHandle> {
        BLOCKED.lock().iter().filter(|wait| wait.0 == device).map(|wait| wait.1).collect()
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let mut all = BLOCKED.lock();
        let place = all.iter().position(|&wait| wait == (self.0, self.1));
        place.map(|place| all.swap_remove(place));
    }
}
