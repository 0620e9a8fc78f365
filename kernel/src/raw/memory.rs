//! Loads and stores by the AICPU itself, on memory that the host or the copy engine also uses.
//!
//! On A2/A3 the AICPU's cache does not see their writes, so every access flushes its cache lines.

use aicpu_shared::driver::{Computation, access};
use aicpu_shared::sqe::Opcode;
use volatile_register::{RO, WO};
use zerocopy::{FromBytes, IntoBytes};

use super::platform::OPTIONAL;
use super::slice::{check_elements, check_same_len};
use crate::{DataType, Fault, Local, ReduceOp, Result};

/// Cleans and invalidates the cache lines of a range.
#[cfg(target_arch = "aarch64")]
fn flush(address: u64, len: u64) {
    let mut line = address & !63;
    while line < address + len {
        // SAFETY: the callers' ranges are mapped, and this changes no byte of them.
        unsafe {
            core::arch::asm!("dc civac, {}", in(reg) line, options(nostack, preserves_flags))
        };
        line += 64;
    }
    // SAFETY: a barrier changes no state.
    unsafe { core::arch::asm!("dsb sy", options(nostack, preserves_flags)) };
}

#[cfg(not(target_arch = "aarch64"))]
fn flush(_address: u64, _len: u64) {}

fn report_access(address: u64, len: u64, how: u32) {
    if let Some(hook) = OPTIONAL.access {
        hook(address, len, how);
    }
}

impl Local<'_> {
    fn address_of<T>(self, offset: u64) -> Result<u64> {
        let (len, element) = (size_of::<T>() as u64, align_of::<T>() as u64);
        let address = self.slice(offset, len)?.address();
        let misaligned = Fault::Misaligned { address, len, element };
        if address.is_multiple_of(element) { Ok(address) } else { Err(misaligned) }
    }

    /// Reads a value now, with the AICPU itself. Queued tasks are not waited for.
    pub fn load<T: FromBytes + Copy>(self, offset: u64) -> Result<T> {
        let address = self.address_of::<T>(offset)?;
        report_access(address, size_of::<T>() as u64, access::READ);
        flush(address, size_of::<T>() as u64);
        // SAFETY: a `Local` is live memory, the place is aligned and inside it, and any bytes are a `T`.
        Ok(unsafe { &*(address as *const RO<T>) }.read())
    }

    /// Writes a value now, with the AICPU itself. Nothing else may be writing its cache lines.
    pub fn store<T: IntoBytes + Copy>(self, offset: u64, value: T) -> Result {
        self.write(offset, value, access::WRITE)
    }

    /// As [`store`](Self::store), for what the host may read at any time.
    pub(crate) fn publish<T: IntoBytes + Copy>(self, offset: u64, value: T) -> Result {
        self.write(offset, value, access::PUBLISH)
    }

    fn write<T: IntoBytes + Copy>(self, offset: u64, value: T, how: u32) -> Result {
        let address = self.address_of::<T>(offset)?;
        report_access(address, size_of::<T>() as u64, how);
        // A stale line would be written back whole, over its neighbours' newer bytes.
        flush(address, size_of::<T>() as u64);
        // SAFETY: a `Local` is live memory, and the place is aligned and inside it.
        unsafe { (*(address as *const WO<T>)).write(value) };
        flush(address, size_of::<T>() as u64);
        Ok(())
    }

    /// Offers a reduction to the virtual NPU, and returns `true` if it took it. It does so when it
    /// holds no bytes for the operands and only tracks where they came from.
    pub(crate) fn is_computed_symbolically(
        self,
        source: Local,
        data_type: DataType,
        op: ReduceOp,
    ) -> Result<bool> {
        check_elements(self, source, data_type.size())?;
        let valid = self.len() == source.len() && Opcode::for_reduce(data_type, op).is_none();
        let computation = Computation {
            destination: self.address(),
            source: source.address(),
            len: self.len(),
            data_type: data_type as u32,
            op: op as u32,
        };
        Ok(valid && OPTIONAL.compute.is_some_and(|hook| hook(&computation) == 1))
    }

    /// Computes `self[i] = combine(self[i], source[i])` now, with the AICPU itself.
    #[inline(always)]
    pub(crate) fn combine<T: FromBytes + IntoBytes + Copy>(
        self,
        source: Local,
        combine: impl Fn(T, T) -> T,
    ) -> Result {
        self.prepare_operands(source, size_of::<T>() as u64)?;
        let (to, from) = (self.address() as *mut T, source.address() as *const T);
        for index in 0..self.len() as usize / size_of::<T>() {
            // SAFETY: both are live, aligned and this long, and any bytes are a `T`.
            unsafe { to.add(index).write(combine(to.add(index).read(), from.add(index).read())) };
        }
        flush(self.address(), self.len());
        Ok(())
    }

    #[inline(never)]
    fn prepare_operands(self, source: Local, element: u64) -> Result {
        check_elements(self, source, element)?;
        check_same_len(self, source)?;
        for (slice, how) in [(source, access::READ), (self, access::READ), (self, access::WRITE)] {
            report_access(slice.address(), slice.len(), how);
        }
        flush(source.address(), source.len());
        flush(self.address(), self.len());
        Ok(())
    }
}
