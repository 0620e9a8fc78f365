//! Device memory: allocations, untyped regions of them, and typed buffers.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use aicpu_shared::arguments::Resource;
use aicpu_shared::launch::{Grant, Range};

use parking_lot::Mutex;
use zerocopy::{FromBytes, IntoBytes};

use super::handle::Device;
use super::ub::{Port, Segment, SegmentOffer};
use crate::runtime::{Importer, MemoryKey};
use crate::{Element, Error, Result, require};

/// A block of device memory, which is freed or unmapped when its last [`Region`] is dropped.
#[derive(Debug)]
pub struct Allocation {
    pub device: Device,
    pub address: u64,
    pub bytes: u64,
    pub origin: Origin,
    /// Its IPC key and the processes that may import it, once it has been exported.
    export: Mutex<Option<(MemoryKey, BTreeSet<Importer>)>>,
    /// Its registration on each UB port through which a peer has been offered it.
    segments: Mutex<Vec<Segment>>,
}

impl Allocation {
    /// Lets another process import this allocation, and returns the key to import it by.
    pub fn export_to(&self, importer: Importer) -> Result<MemoryKey> {
        let Self { device, address, bytes, .. } = self;
        let create = || device.call(|runtime, id| runtime.export_memory(id, *address, *bytes));
        let mut export = self.export.lock();
        let (memory, allowed) = match &mut *export {
            Some(export) => export,
            none => none.insert((create()?, BTreeSet::new())),
        };
        if !allowed.contains(&importer) {
            device.call(|runtime, id| runtime.allow_memory(id, &memory.key, importer))?;
            allowed.insert(importer);
        }
        Ok(memory.clone())
    }

    /// Lets the peers behind a UB port access this allocation, and returns what they need for that.
    pub fn register_on(&self, port: &Port) -> Result<SegmentOffer> {
        let mut segments = self.segments.lock();
        if let Some(known) = segments.iter().find(|known| known.offer.port == port.index) {
            return Ok(known.offer.clone());
        }
        let segment = port.register(Range { address: self.address, len: self.bytes })?;
        let offer = segment.offer.clone();
        segments.push(segment);
        Ok(offer)
    }
}

/// Where an allocation came from, which decides how it is released.
#[derive(Debug)]
pub enum Origin {
    Allocated,
    /// A peer's, which stays within reach while this import is held. Over UB it has a grant.
    Imported(#[allow(dead_code, reason = "only held")] Box<dyn std::any::Any + Send + Sync>, Grant),
    /// Somebody else in this process keeps it alive.
    Borrowed,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.segments.get_mut().clear();
        if let Some((memory, _)) = self.export.get_mut() {
            self.device.release(|runtime, id| runtime.close_memory(id, &memory.key));
        }
        if let Origin::Allocated = self.origin {
            self.device.release(|runtime, id| runtime.free(id, self.address));
        }
    }
}

/// A range of bytes in an allocation. It keeps the allocation alive.
#[derive(Clone, Debug)]
pub struct Region {
    pub allocation: Arc<Allocation>,
    pub address: u64,
    pub len: u64,
}

impl Region {
    pub fn allocate(device: &Device, len: u64) -> Result<Self> {
        // The runtime refuses a size of 0.
        let bytes = len.max(1);
        let address = device.call(|runtime, id| runtime.allocate(id, bytes))?;
        Ok(Self::new(device, Range { address, len: bytes }, Origin::Allocated).chunk(0, len))
    }

    pub fn new(device: &Device, Range { address, len }: Range, origin: Origin) -> Self {
        let (device, (export, segments)) = (device.clone(), Default::default());
        let allocation =
            Arc::new(Allocation { device, address, bytes: len, origin, export, segments });
        Self { allocation, address, len }
    }

    /// Memory that somebody else in this process keeps alive.
    pub fn borrowed(device: &Device, address: u64, len: u64) -> Self {
        Self::new(device, Range { address, len }, Origin::Borrowed)
    }

    pub fn with_bytes(device: &Device, bytes: &[u8]) -> Result<Self> {
        let region = Self::allocate(device, bytes.len() as u64)?;
        region.write(bytes)?;
        Ok(region)
    }

    pub fn zeroed(device: &Device, len: u64) -> Result<Self> {
        let region = Self::allocate(device, len)?;
        device.call(|runtime, id| runtime.fill(id, region.address, 0, region.allocation.bytes))?;
        Ok(region)
    }

    pub fn device(&self) -> &Device {
        &self.allocation.device
    }

    /// What a stream holds so that this memory outlives its tasks.
    pub fn keep_alive(&self) -> Arc<dyn std::any::Any + Send + Sync> {
        self.allocation.clone()
    }

    pub fn is_borrowed(&self) -> bool {
        matches!(self.allocation.origin, Origin::Borrowed)
    }

    /// How WQEs reach this memory, if it is a peer's.
    pub fn grant(&self) -> Grant {
        if let Origin::Imported(_, grant) = self.allocation.origin { grant } else { Grant::NONE }
    }

    pub fn range(&self) -> Range {
        Range { address: self.address, len: self.len }
    }

    /// The part that starts at `offset` and has at most `limit` bytes.
    pub fn chunk(&self, offset: u64, limit: u64) -> Self {
        let offset = offset.min(self.len);
        Self {
            allocation: self.allocation.clone(),
            address: self.address + offset,
            len: limit.min(self.len - offset),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.address.max(other.address) < (self.address + self.len).min(other.address + other.len)
    }

    /// Copies `bytes` to the start of the region.
    pub fn write(&self, bytes: &[u8]) -> Result {
        if bytes.is_empty() {
            return Ok(());
        }
        self.device().call(|runtime, id| runtime.upload(id, self.address, bytes))
    }

    /// Fills `bytes` from the start of the region.
    pub fn read(&self, bytes: &mut [u8]) -> Result {
        if bytes.is_empty() {
            return Ok(());
        }
        self.device().call(|runtime, id| runtime.download(id, self.address, bytes))
    }

    pub fn load<T: FromBytes + IntoBytes>(&self, offset: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.chunk(offset, u64::MAX).read(value.as_mut_bytes())?;
        Ok(value)
    }
}

/// An array of elements in device memory, or a slice of one.
///
/// Clones and slices share the memory. A stream keeps it alive while its work uses it, so a
/// buffer can be dropped at any time.
///
#[doc = example!(1 ranks)]
/// let buffer = device.upload(&[1, 2, 3, 4])?;
/// stream.copy(&buffer.slice(2..)?, &buffer.slice(..2)?)?;
/// stream.synchronize()?;
/// assert_eq!(buffer.to_vec()?, [1, 2, 1, 2]);
#[doc = example!(end)]
#[derive(Clone, Debug)]
pub struct Buffer<T> {
    pub(crate) region: Region,
    element: PhantomData<T>,
}

impl Device {
    /// Allocates memory for `len` elements, and does not initialise it.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| {
            Error::Invalid(format!("{len} elements of {} do not fit in memory", T::DATA_TYPE))
        })?;
        Region::allocate(self, bytes as u64).map(Buffer::new)
    }

    /// Allocates a buffer on this device, and copies `elements` into it.
    pub fn upload<T: Element>(&self, elements: &[T]) -> Result<Buffer<T>> {
        Region::with_bytes(self, elements.as_bytes()).map(Buffer::new)
    }
}

impl<T> Resource<T> for Buffer<T> {
    fn handle(&self) -> &dyn std::any::Any {
        &self.region
    }
}

#[doc(hidden)]
impl<T: Element> aicpu_runtime::calls::DeviceSlice<T> for Buffer<T> {
    fn extent(&self) -> (u64, u64) {
        (self.address(), (self.len() * size_of::<T>()) as u64)
    }
}

impl<T: Element> Buffer<T> {
    pub(crate) fn new(region: Region) -> Self {
        Self { region, element: PhantomData }
    }

    /// Converts this buffer into a field of a kernel's arguments.
    pub fn arg<'a, Field: From<&'a Self>>(&'a self) -> Field {
        self.into()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len as usize / size_of::<T>()
    }

    /// Whether the buffer has no elements.
    pub fn is_empty(&self) -> bool {
        self.region.len == 0
    }

    /// The device address of the first element.
    pub fn address(&self) -> u64 {
        self.region.address
    }

    /// Returns a buffer that shares the elements in `range` with this one.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        require!(
            start <= end && end <= self.len(),
            "elements {start}..{end} are not inside a buffer of {}",
            self.len()
        );
        let size = size_of::<T>() as u64;
        Ok(Self::new(self.region.chunk(start as u64 * size, (end - start) as u64 * size)))
    }

    /// Views the same bytes as elements of another type. They must be aligned and make whole
    /// elements.
    pub fn cast<U: Element>(&self) -> Result<Buffer<U>> {
        let Region { address, len, .. } = self.region;
        require!(
            (address | len).is_multiple_of(U::DATA_TYPE.size()),
            "{len} bytes at {address:#x} are not whole elements of {}",
            U::DATA_TYPE
        );
        Ok(Buffer::new(self.region.clone()))
    }

    /// Overwrites the buffer with `elements` now, without waiting for any stream.
    pub fn write(&self, elements: &[T]) -> Result {
        self.require_filled_by(elements)?;
        self.region.write(elements.as_bytes())
    }

    pub(super) fn require_filled_by(&self, elements: &[T]) -> Result {
        require!(
            elements.len() == self.len(),
            "{} elements cannot fill a buffer of {}",
            elements.len(),
            self.len()
        );
        Ok(())
    }

    /// Copies the buffer into `elements` now, without waiting for any stream.
    pub fn read_into(&self, elements: &mut [T]) -> Result {
        require!(
            elements.len() == self.len(),
            "a buffer of {} elements cannot fill {}",
            self.len(),
            elements.len()
        );
        self.region.read(elements.as_mut_bytes())
    }

    /// Copies the buffer into a new vector now, without waiting for any stream.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = self.zeros()?;
        self.read_into(&mut elements)?;
        Ok(elements)
    }

    /// A vector that is as long as the buffer.
    pub(super) fn zeros(&self) -> Result<Vec<T>> {
        T::new_vec_zeroed(self.len()).map_err(|_| {
            Error::Invalid(format!("the host has no memory for {} elements", self.len()))
        })
    }
}
