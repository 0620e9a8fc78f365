//! Reads the structs that HCCP's functions take by pointer, and the keys in them.

use aicpu_host::runtime::Result;

use crate::abi::hccp::Key;
use crate::ffi::invalid;

pub fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid("a pointer is null"))
}

impl<const N: usize> Key<N> {
    pub fn get(&self) -> Result<&[u8]> {
        self.value
            .get(..self.size.into())
            .ok_or_else(|| invalid("the key is longer than its field"))
    }

    /// Stores one of the virtual NPU's keys, which all fit.
    pub fn set(&mut self, key: &[u8]) {
        self.value[..key.len()].copy_from_slice(key);
        self.size = key.len() as u8;
    }
}
