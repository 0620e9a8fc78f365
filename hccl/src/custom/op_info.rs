//! `HcclDfxRegOpInfoByCommId`, which sets the name that diagnoses give the next custom operator.

use std::ffi::c_char;

use super::{abi::AbiHeader, state::resources};
use crate::ffi::{c_str, export, non_null};
use crate::registry::{communicator, handle_by_name};

/// `HcclDfxOpInfo`, up to the only field that has an effect. Callers leave the header unset.
#[repr(C)]
struct OpInfo {
    _header: AbiHeader,
    _times: [u64; 2],
    _mode: u32,
    /// An `HcclCMDType`.
    operator: u32,
}

fn name(operator: u32) -> Option<&'static str> {
    Some(match operator {
        1 => "custom Broadcast",
        2 => "custom AllReduce",
        3 => "custom Reduce",
        4 => "custom Send",
        5 => "custom Recv",
        6 => "custom AllGather",
        7 => "custom ReduceScatter",
        8 => "custom AlltoAllV",
        9 => "custom AlltoAllVC",
        10 => "custom AlltoAll",
        11 => "custom Gather",
        12 => "custom Scatter",
        13 => "custom BatchSendRecv",
        16 => "custom AllGatherV",
        17 => "custom ReduceScatterV",
        _ => return None,
    })
}

export! { "hcomm":
    fn HcclDfxRegOpInfoByCommId(comm: *const c_char, info: Option<&OpInfo>) {
        let (comm, info) = (communicator(handle_by_name(c_str("the name", comm)?)?)?, non_null("the information", info)?);
        *resources::attachment(&comm)?.next_name.lock() = name(info.operator);
        Ok(())
    }
}
