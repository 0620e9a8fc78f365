//! Asks the processor for memory ahead of its use.
//!
//! Hundreds of devices have more entries and notifies than a cache holds. Every other queue takes a
//! step before a queue's next one, which hides the time of the fetch.

/// Starts to fetch the cache line at `address`. It does nothing except on x86-64.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}
