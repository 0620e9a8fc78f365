//! The functions that libraries register, to be told when a communicator is destroyed or resumed.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};

use parking_lot::Mutex;

use crate::ffi::{Code, Result, c_str, ensure, export, non_null};
use crate::registry::HcclComm;

type Callback = unsafe extern "C" fn(HcclComm, i32, usize) -> u32;

/// Each function and its argument, by name.
static CALLBACKS: Mutex<BTreeMap<CString, (Callback, usize)>> = Mutex::new(BTreeMap::new());

/// The `HcclCommStatePhase` before each change. The phase after it is the next number.
#[derive(Clone, Copy)]
pub enum Change {
    Destroy = 0,
    Resume = 2,
}

/// Calls the callbacks before and after `make`. One that fails stops only the later callbacks.
pub fn around(comm: HcclComm, change: Change, make: impl FnOnce() -> Result) -> Result {
    let before = call_all(comm, change as i32);
    make()?;
    before.and(call_all(comm, change as i32 + 1))
}

fn call_all(comm: HcclComm, phase: i32) -> Result {
    // A callback may call us, so the table is not locked meanwhile.
    let callbacks = CALLBACKS.lock().clone();
    callbacks.into_iter().try_for_each(|(name, (callback, argument))| {
        // SAFETY: the C caller keeps a function valid for as long as it is registered.
        match unsafe { callback(comm, phase, argument) } {
            0 => Ok(()),
            status => {
                Err(Code::Internal.because(format!("the callback {name:?} returned {status}")))
            }
        }
    })
}

export! { "hcomm":
    fn HcclCommRegCommStateCallback(name: *const c_char, callback: Option<Callback>, argument: usize) {
        let (name, callback) = (c_str("the name", name)?, non_null("the callback", callback)?);
        ensure!((1..160).contains(&name.count_bytes()), Para, "a callback's name has 1 to 159 bytes");
        CALLBACKS.lock().insert(name.into(), (callback, argument));
        Ok(())
    }
}
