//! The pages behind an allocation or a ring.

use std::fs::File;

use aicpu_shared::sqe::Sqe;
use memmap2::{MmapOptions, MmapRaw};

/// Pages that are backed only once they are touched.
pub struct Pages(pub(super) MmapRaw);

impl Pages {
    pub fn new(bytes: u64) -> std::io::Result<Self> {
        Ok(Self(MmapOptions::new().len(bytes as usize).no_reserve_swap().map_anon()?.into()))
    }

    /// Maps a file that another process maps too, and gives it this length.
    pub fn shared(path: &str, bytes: u64) -> std::io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        file.set_len(bytes)?;
        MmapRaw::map_raw(&file).map(Self)
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.0.as_mut_ptr() as u64
    }

    #[inline]
    pub fn holds(&self, address: u64, len: u64) -> bool {
        let end = address.checked_sub(self.address()).and_then(|offset| offset.checked_add(len));
        end.is_some_and(|end| end <= self.0.len() as u64)
    }

    /// Returns the address of a slot, if these pages are a submission queue.
    #[inline]
    pub fn slot_address(&self, slot: u32) -> u64 {
        self.address() + u64::from(slot) * size_of::<Sqe>() as u64
    }

    #[inline]
    pub fn entry(&self, slot: u32) -> Sqe {
        let address = self.slot_address(slot);
        assert!(self.holds(address, size_of::<Sqe>() as u64));
        // SAFETY: it is inside the pages, and no kernel runs while the scheduler does.
        unsafe { (address as *const Sqe).read_volatile() }
    }

    #[cfg(test)]
    pub fn set_entry(&mut self, slot: u32, sqe: Sqe) {
        let address = self.slot_address(slot);
        assert!(self.holds(address, size_of::<Sqe>() as u64));
        // SAFETY: it is inside the pages, which are borrowed.
        unsafe { (address as *mut Sqe).write_volatile(sqe) }
    }
}
