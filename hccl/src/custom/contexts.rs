//! The `HcclEngineCtx*` calls, which manage memory that an operator keeps between its calls.

use std::collections::hash_map::Entry;
use std::ffi::{CString, c_char};

use aicpu_host::Engine;
use aicpu_shared::launch::Range;

use super::abi::{MAX_TAG_BYTES, engine};
use super::state::{context::Context, resources};
use crate::ffi::{Code, Result, c_slice, c_str, ensure, export, write_out, write_out_range};
use crate::registry::{HcclComm, communicator};

/// A context is identified by its tag and its engine.
type Key = (CString, Engine);

/// # Safety
/// `tag` points to a C string, or is null, which stands for the empty tag.
unsafe fn key(tag: *const c_char, kind: i32) -> Result<Key> {
    // SAFETY: the caller guarantees it.
    let tag = unsafe { c_str("the tag", tag) }.unwrap_or_default();
    ensure!(tag.count_bytes() <= MAX_TAG_BYTES, Para, "a tag has at most {MAX_TAG_BYTES} bytes");
    Ok((tag.into(), engine(kind)?))
}

fn require_found<T>(context: Option<T>, missing: Code, (tag, engine): &Key) -> Result<T> {
    context.ok_or_else(|| missing.because(format!("engine {engine:?} has no context {tag:?}")))
}

export! { "hcomm":
    fn HcclEngineCtxCreate(comm: HcclComm, tag: *const c_char, kind: i32, bytes: u64, address: Option<&mut u64>) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        let engine = key.1;
        write_out(address, || match resources::of(&comm).contexts.lock().entry(key) {
            Entry::Occupied(known) => Err(Code::Para.because(format!("engine {engine:?} has a context {:?} already", known.key().0))),
            Entry::Vacant(new) => Ok(new.insert(Context::new(comm.device(), engine, bytes)?).range().address),
        })
    }

    fn HcclEngineCtxGet(comm: HcclComm, tag: *const c_char, kind: i32, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        // An operator's first call never finds its context, so this failure prints nothing.
        write_out_range(address, bytes, || Ok(resources::of(&comm).contexts.lock().get_mut(&key).ok_or(Code::NotFound)?.range()))
    }

    fn HcclEngineCtxCopy(comm: HcclComm, kind: i32, tag: *const c_char, source: *const u8, bytes: u64, offset: u64) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        let mut contexts = resources::of(&comm).contexts.lock();
        let context = require_found(contexts.get_mut(&key), Code::NotFound, &key)?;
        let Range { address, len } = context.range();
        ensure!(offset <= len && bytes <= len - offset, Para, "{bytes} bytes at offset {offset} do not fit in a context of {len}");
        let source = c_slice("the source", source, bytes as usize)?;
        match context {
            Context::Host { .. } => source.as_ptr().copy_to((address + offset) as *mut u8, source.len()),
            Context::Device(buffer) => buffer.slice(offset as usize..(offset + bytes) as usize)?.write(source)?,
        }
        Ok(())
    }

    fn HcclEngineCtxDestroy(comm: HcclComm, tag: *const c_char, kind: i32) {
        let (comm, key) = (communicator(comm)?, key(tag, kind)?);
        let removed = resources::of(&comm).contexts.lock().remove(&key);
        require_found(removed, Code::Para, &key).map(drop)
    }
}
