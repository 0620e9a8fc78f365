//! Memory that an operator keeps between its calls, by tag and engine.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CString, c_char};

use aicpu_host::{Buffer, Engine};
use aicpu_shared::launch::Range;

use super::{MAX_TAG_BYTES, engine, give_range, resources};
use crate::hccl::{
    Code, Comm, Handle, Result, communicator, export_hccl, give, items, text, unsupported_hccl,
};

pub type Contexts = HashMap<Key, Memory>;
type Key = (CString, Engine);

pub enum Memory {
    /// In units that are aligned for any C type. The caller writes it through its address.
    Host {
        units: Vec<u128>,
        bytes: u64,
    },
    Device(Buffer<u8>),
}

impl Memory {
    fn new(comm: &Comm, engine: Engine, bytes: u64) -> Result<Self> {
        if bytes == 0 {
            return Err(Code::Para.because("a context cannot have 0 bytes"));
        }
        if !matches!(engine, Engine::Cpu | Engine::CpuTs) {
            return Ok(Self::Device(comm.device().alloc(bytes as usize)?));
        }
        let (mut units, len) = (Vec::new(), (bytes as usize).div_ceil(size_of::<u128>()));
        units.try_reserve_exact(len).map_err(|error| Code::Oom.because(error))?;
        units.resize(len, 0);
        Ok(Self::Host { units, bytes })
    }

    fn range(&mut self) -> Range {
        match self {
            Self::Host { units, bytes } => {
                Range { address: units.as_mut_ptr() as u64, len: *bytes }
            }
            Self::Device(buffer) => Range { address: buffer.address(), len: buffer.len() as u64 },
        }
    }
}

/// # Safety
/// `tag` is null, which is the empty tag, or a C string.
unsafe fn key(tag: *const c_char, kind: i32) -> Result<Key> {
    // SAFETY: the caller's promise.
    let tag = unsafe { text("the tag", tag) }.unwrap_or_default();
    if tag.count_bytes() > MAX_TAG_BYTES {
        return Err(Code::Para.because(format!("a tag has at most {MAX_TAG_BYTES} bytes")));
    }
    Ok((tag.into(), engine(kind)?))
}

fn found<T>(memory: Option<T>, missing: Code, (tag, engine): &Key) -> Result<T> {
    memory.ok_or_else(|| missing.because(format!("engine {engine:?} has no context {tag:?}")))
}

export_hccl! { "hcomm":
    fn HcclEngineCtxCreate(comm: Handle, tag: *const c_char, kind: i32, bytes: u64, address: Option<&mut u64>) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        let engine = key.1;
        give(address, || match resources::of(&comm).contexts.lock().entry(key) {
            Entry::Occupied(known) => Err(Code::Para.because(format!("engine {engine:?} has a context {:?} already", known.key().0))),
            Entry::Vacant(new) => Ok(new.insert(Memory::new(&comm, engine, bytes)?).range().address),
        })
    }

    fn HcclEngineCtxGet(comm: Handle, tag: *const c_char, kind: i32, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        // An operator's first call always misses, so that is not worth a line.
        give_range(address, bytes, || Ok(resources::of(&comm).contexts.lock().get_mut(&key).ok_or(Code::NotFound)?.range()))
    }

    fn HcclEngineCtxCopy(comm: Handle, kind: i32, tag: *const c_char, source: *const u8, bytes: u64, offset: u64) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        let mut contexts = resources::of(&comm).contexts.lock();
        let memory = found(contexts.get_mut(&key), Code::NotFound, &key)?;
        let Range { address, len } = memory.range();
        let end = offset.checked_add(bytes).filter(|&end| end <= len).ok_or_else(|| {
            Code::Para.because(format!("{bytes} bytes at offset {offset} leave a context of {len}"))
        })?;
        let source = items("the source", source, bytes as usize)?;
        match memory {
            Memory::Host { .. } => source.as_ptr().copy_to((address + offset) as *mut u8, source.len()),
            Memory::Device(buffer) => buffer.slice(offset as usize..end as usize)?.write(source)?,
        }
        Ok(())
    }

    fn HcclEngineCtxDestroy(comm: Handle, tag: *const c_char, kind: i32) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        let removed = resources::of(&comm).contexts.lock().remove(&key);
        found(removed, Code::Para, &key).map(drop)
    }
}

unsupported_hccl! { "hcomm":
    HcclDevMemAcquire HcclCommAddExchangeInfo HcclCommGetExchangeInfo HcclCommResetExchangeInfo
}
