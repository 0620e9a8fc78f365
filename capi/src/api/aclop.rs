//! The calls that compile and run an operator for the AI cores, which the virtual NPU lacks.
//!
//! Describing an operator's arguments succeeds and keeps nothing, so that a program gets as far as
//! running the operator. That call fails, and names it.

use std::collections::BTreeMap;
use std::ffi::c_char;

use aicpu_host::runtime::Result;
use parking_lot::Mutex;

use super::export::export;
use crate::ffi::{FEATURE_UNSUPPORTED, c_str, failure, write_out};

/// The values that the program has given to each `aclSysParamOpt`. They concern only the AI cores.
static OPTIONS: Mutex<BTreeMap<u32, i64>> = Mutex::new(BTreeMap::new());

/// Exports functions that ignore their arguments and return `$result`.
macro_rules! constant {
    ($type:ty = $result:expr; $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            $result
        }
    )*};
}

// Any handle but null will do.
constant! { usize = 1; aclCreateTensorDesc aclopCreateAttr }

// The options of the compiler and of the AI cores' arithmetic are accepted in the same way.
constant! { i32 = 0;
    aclDestroyTensorDesc aclSetCompileopt aclSetTensorDescName
    aclSetTensorFormat aclSetTensorPlaceMent aclSetTensorShape aclopDestroyAttr aclopSetAttrBool
    aclopSetAttrDataType aclopSetAttrFloat aclopSetAttrInt aclopSetAttrListBool
    aclopSetAttrListFloat aclopSetAttrListInt aclopSetAttrListListInt aclopSetAttrString
    aclrtCtxSetSysParamOpt
}

// These say "undefined" or "no dimensions".
constant! { i32 = -1; aclGetTensorDescFormat aclGetTensorDescType }
constant! { usize = 0; aclGetTensorDescNumDims }
constant! { i32 = FEATURE_UNSUPPORTED; aclGetTensorDescDimV2 }

fn refuse(operator: &str) -> Result {
    let hint = "PyTorch's operators run on the CPU under `aicpu launch`, if the Python package aicpu is installed";
    let reason =
        format!("the operator {operator} needs AI cores, and the virtual NPU has none; {hint}");
    Err(failure(FEATURE_UNSUPPORTED, reason))
}

export! {
    fn aclrtSetSysParamOpt(option: u32, value: i64) => {
        OPTIONS.lock().insert(option, value);
        Ok(())
    };
    fn aclrtGetSysParamOpt(option: u32, value: Option<&mut i64>) => write_out(value, || Ok(OPTIONS.lock().get(&option).copied().unwrap_or(0)));

    fn aclopCompileAndExecute(operator: *const c_char) => refuse(c_str(operator)?);
    fn aclopCompileAndExecuteV2(operator: *const c_char) => refuse(c_str(operator)?);
}
