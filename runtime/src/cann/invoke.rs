//! Calling one of CANN's functions.

use crate::calls::{Result, RuntimeError, code};

/// Calls a function of a library, and checks its status. `.on(device)` first makes that device
/// current. A `?` before the name marks a function that the library may lack.
macro_rules! call {
    ($cann:ident.on($device:ident).$($call:tt)*) => {
        $cann.bind($device).and_then(|_| call!($cann.$($call)*))
    };
    ($cann:ident.$library:ident.$name:ident($($argument:expr),*)) => {
        call!(@ $cann, $name, Some($cann.api.$library.$name), $($argument),*)
    };
    ($cann:ident.$library:ident.?$name:ident($($argument:expr),*)) => {
        call!(@ $cann, $name, $cann.api.$library.$name, $($argument),*)
    };
    (@ $cann:ident, $name:ident, $function:expr, $($argument:expr),*) => {
        match $function {
            // SAFETY: each pointer is to a live local of the declared type or length, and the
            // runtime checks handles and device addresses itself.
            Some(function) => $cann.check(stringify!($name), unsafe { function($($argument),*) }),
            None => Err(super::invoke::unsupported(stringify!($name), format!("this CANN has no {}", stringify!($name)))),
        }
    };
}
pub(super) use call;

/// Makes a call that has an output argument, and returns what it wrote there.
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> Result) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

pub fn unsupported(call: &'static str, detail: String) -> RuntimeError {
    RuntimeError::new(call, code::UNSUPPORTED, detail)
}
