//! Communicators, streams and memory that HCCL and a framework own.

use std::ffi::c_void;
use std::io::Write;

use aicpu_runtime::hcomm::HcclComm;

use super::foreign;
use crate::control::Hccl;
use crate::options::variable;
use crate::runtime::StreamHandle;
use crate::transport::ub_ports;
use crate::{
    Buffer, Communicator, Device, Element, Error, Join, Kernel, LinkType, Options, ReduceOp,
    Result, RootInfo, Runtime, Stream, Transport, require,
};

impl Device {
    /// Opens the device that the calling thread has chosen with `aclrtSetDevice`.
    pub fn current(runtime: &Runtime) -> Result<Self> {
        Self::open(runtime, runtime.current_device()?)
    }

    /// Borrows an `aclrtStream` of this device. Dropping the last clone of the result waits for
    /// the work that was queued through it.
    ///
    /// The owner may queue tasks of its own on the stream, and wait for it through CANN. If an
    /// operation fails, the stream's work is discarded and that wait fails.
    ///
    /// # Safety
    /// The owner must not abort or destroy the stream while the result or a clone of it exists.
    /// If it captures the stream, then every replay of that graph must end before the communicators
    /// of its operations are dropped and, if it has a [`Stream::copy`], before the result is.
    pub unsafe fn borrow_stream(&self, stream: *mut c_void) -> Result<Stream> {
        require!(!stream.is_null(), "the default stream cannot be borrowed: the stream is null");
        // SAFETY: the caller's promise is stronger than the one that this asks for.
        unsafe { foreign::stream(Box::new(()), self, StreamHandle(stream as u64)) }
    }

    /// Borrows `len` elements of this device's memory, from `first` on.
    ///
    /// # Safety
    /// The memory must stay allocated while the result, or a clone or slice of it, is used, and
    /// until the work that was queued with one has run. If that work fails on the hosted transport,
    /// this means until HCCL's communicator has been destroyed.
    pub unsafe fn borrow_buffer<T: Element>(&self, first: *mut T, len: usize) -> Result<Buffer<T>> {
        let (address, bytes) = (first as u64, (len as u64).checked_mul(size_of::<T>() as u64));
        let bytes = bytes.filter(|&bytes| address.checked_add(bytes).is_some());
        let refusal = |why| format!("{len} elements of {} at {address:#x} {why}", T::DATA_TYPE);
        let bytes = bytes.ok_or_else(|| Error::Invalid(refusal("do not fit in memory")))?;
        require!(
            len == 0 || address != 0,
            "{}",
            refusal("cannot be borrowed: the pointer is null")
        );
        require!(first.is_aligned(), "{}", refusal("are not aligned"));
        // SAFETY: the caller's promise.
        Ok(unsafe { foreign::buffer(self, address, bytes) })
    }
}

impl Communicator {
    /// Runs this crate's operators, and those of `kernel`, on an `HcclComm` that HCCL has made on
    /// `device`. The device's runtime must be [`Runtime::cann`].
    ///
    /// [`Options::transport`] chooses how:
    ///
    /// - **Hosted**, the default, uses HCCL's threads, channels and buffer. No other rank need
    ///   call this. The first operation that involves a peer blocks until the peer makes it too.
    /// - **Native** has resources of its own, and needs links that map memory or UB. Every rank must
    ///   call this, while `comm` has no unfinished work, and the call blocks until all have. The ranks
    ///   find each other through `comm`, which the result does not use again.
    /// - **NativeOrHosted** is called in the same way, and gives every rank the same transport.
    ///   It is the hosted one, without offload mode, if any rank fails to set the native one up.
    ///
    /// Dropping the result waits for its work.
    ///
    /// # Safety
    /// - `comm` is a live `HcclComm` on `device`, and is not destroyed before the result is dropped.
    /// - Operations of the result and other work on `comm` share HCCL's buffer, so they must not run
    ///   at the same time. Queue them on one stream, or order their streams.
    pub unsafe fn adopt(
        device: &Device,
        comm: *mut c_void,
        kernel: &Kernel,
        options: &Options,
    ) -> Result<Self> {
        require!(!comm.is_null(), "the HcclComm to adopt is null");
        let no_hccl =
            || Error::Invalid("adopting an HcclComm needs a device of Runtime::cann".into());
        let functions = device.runtime().hcomm().ok_or_else(no_hccl)??;
        // SAFETY: the caller's promise, and `Hccl` passes on only handles that it has been given.
        let hccl = Hccl::new(unsafe { HcclComm::new(functions, comm as u64) }, device, false);
        // The staging buffers are HCCL's, and must have the same size on all ranks.
        let hosted = options.clone().staging_bytes(u64::MAX);
        if options.transport == Transport::Hosted {
            return Self::hosted(hccl, kernel, &hosted);
        }
        let hosted = Self::hosted(hccl, kernel, &hosted.offload(false))?;
        if options.transport == Transport::NativeOrHosted {
            return hosted.native_if_all_can(kernel, options);
        }
        let join = hosted.rendezvous()?;
        drop(hosted);
        Self::join(device, join, kernel, options)
    }

    /// Refuses ranks on several servers that have no address to meet at. All ranks decide alike,
    /// since an IP address is set for all of a job's servers or for none.
    fn require_address(&self) -> Result {
        let has_address = variable("HCCL_IF_IP", "text", |_| Some(()))?.is_some();
        require!(
            self.layout().layers() == 1
                || has_address
                || self.device().runtime().clock().is_virtual(),
            "the native transport on several servers needs HCCL_IF_IP, an address of each server"
        );
        Ok(())
    }

    /// Returns a native communicator if every rank can make one, and otherwise this hosted one.
    fn native_if_all_can(self, kernel: &Kernel, options: &Options) -> Result<Self> {
        if !self.no_rank_has(self.known_obstacle())? {
            return Ok(self);
        }
        let native = Self::join(self.device(), self.rendezvous()?, kernel, options);
        let all_have_joined = self.no_rank_has(native.as_ref().err().map(Error::to_string))?;
        if all_have_joined { native } else { Ok(self) }
    }

    /// Why this rank cannot use the native transport, as far as it can tell without trying.
    fn known_obstacle(&self) -> Option<String> {
        let links = &self.rank.endpoint().links;
        match self.require_address() {
            Err(error) => Some(error.to_string()),
            Ok(()) if links.contains(&LinkType::Roce) => Some("only HCCL can drive RoCE".into()),
            Ok(()) if links.contains(&LinkType::Ub) => ub_ports(self.device()).err(),
            Ok(()) => None,
        }
    }

    /// Finds out with the other ranks whether all are free of obstacles to the native transport. A
    /// rank that has one prints it.
    fn no_rank_has(&self, obstacle: Option<String>) -> Result<bool> {
        if let Some(why) = &obstacle {
            let (rank, effect) = (self.rank(), "makes all ranks use the hosted transport");
            // C programs have no `tracing` subscriber. A single write keeps the ranks' lines apart.
            let line = format!("aicpu: warning: rank {rank} {effect}: {why}\n");
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        let device = self.device();
        let (stream, obstacles) =
            (device.stream()?, device.upload(&[i32::from(obstacle.is_some())])?);
        self.all_reduce(&obstacles, &obstacles, ReduceOp::Sum, &stream)?;
        stream.synchronize()?;
        Ok(obstacles.to_vec()? == [0])
    }

    /// Starts a rendezvous on rank 0, and tells every rank where it is.
    fn rendezvous(&self) -> Result<Join> {
        self.require_address()?;
        let (device, stream) = (self.device(), self.device().stream()?);
        let started = (self.rank() == 0).then(RootInfo::new).transpose();
        // After a failure rank 0 sends no text, so that the others fail too and do not wait.
        let text = started.as_ref().ok().and_then(Option::as_ref).map(RootInfo::to_string);
        let mut bytes = text.unwrap_or_default().into_bytes();
        bytes.resize(RootInfo::MAX_BYTES, 0);
        let buffer = device.upload(&bytes)?;
        self.broadcast(&buffer, 0, &stream)?;
        // A missing rank then fails this call, which is sooner than it would fail the rendezvous.
        self.barrier(&stream)?;
        stream.synchronize()?;
        started?;
        let root_info = String::from_utf8_lossy(&buffer.to_vec()?).parse();
        let failed = |_| Error::Rendezvous("rank 0 could not start a rendezvous".into());
        Ok(Join::root_info(&root_info.map_err(failed)?, self.rank(), self.ranks()))
    }

    /// Creates a rank on the hosted transport, which destroys `comm` when it has gone.
    ///
    /// # Safety
    /// `comm` is on `device`, and nothing else uses it.
    #[doc(hidden)]
    pub unsafe fn own_hccl(
        device: &Device,
        comm: HcclComm,
        kernel: &Kernel,
        options: &Options,
    ) -> Result<Self> {
        Self::hosted(Hccl::new(comm, device, true), kernel, options)
    }
}
