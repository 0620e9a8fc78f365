//! Reads the routing from device memory.

use core::num::NonZeroU32;

use crate::{Fault, Local, Result};

/// Each load by the AICPU takes time to start, so the routing is read in parts of this many ids.
const IDS_PER_LOAD: usize = 256;
/// The id that sends nothing.
pub const NO_EXPERT: i32 = -1;

/// `top_k` expert ids, each an `i32`, for each token. A **route** is an index into these.
#[derive(Clone, Copy)]
pub struct Routing<'a> {
    pub ids: Local<'a>,
    pub top_k: NonZeroU32,
}

impl Routing<'_> {
    /// Calls `visit` with the first route and the ids of each part, in order.
    #[inline(never)]
    pub fn each_part(self, visit: &mut dyn FnMut(u32, &[i32]) -> Result) -> Result {
        let mut buffer = [0; IDS_PER_LOAD];
        let parts = self.ids.chunks(size_of_val(&buffer) as u64);
        for (first, part) in (0..).step_by(IDS_PER_LOAD).zip(parts) {
            let ids = buffer.get_mut(..part.len() as usize / 4).unwrap_or_default();
            part.load_into(0, ids)?;
            visit(first, ids)?;
        }
        Ok(())
    }

    /// Adds each route to its expert's count. It returns whether some route has no expert.
    pub fn count(self, counts: &mut [u32]) -> Result<bool> {
        let (mut has_gaps, experts) = (false, counts.len() as u64);
        self.each_part(&mut |first, ids| {
            for (route, &id) in (first..).zip(ids) {
                match counts.get_mut(id as usize) {
                    Some(count) => *count += 1,
                    None if id == NO_EXPERT => has_gaps = true,
                    None => {
                        let token = (route / self.top_k).into();
                        return Err(Fault::NoSuchExpert { token, expert: id as u64, experts });
                    }
                }
            }
            Ok(())
        })?;
        Ok(has_gaps)
    }
}
