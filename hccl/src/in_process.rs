//! Hosted communicators for a program that holds its runtime itself.
//!
//! CANN's runtime comes with an HCCL. For a virtual NPU this crate is that HCCL, in the program's
//! own process, and is called through its C functions as any other would be.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_host::runtime::hcomm::{Functions, HcclComm};
use aicpu_host::{Communicator, Device, Error, Kernel, Options, Result, Runtime, custom};

use crate::registry::{self, InProcess};

/// Evaluates to the addresses of these functions of `libhcomm`, by name.
macro_rules! addresses {
    ($($name:ident)*) => {
        BTreeMap::from([$({
            unsafe extern "C" {
                #[link_name = concat!("aicpu_hcomm_", stringify!($name))]
                fn $name();
            }
            (stringify!($name), $name as *const ())
        }),*])
    };
}

fn functions() -> Functions {
    let all = addresses! {
        HcclChannelAcquire HcclChannelGetHcclBuffer HcclCommDestroy HcclCommInitAll
        HcclGetCommAsyncError HcclGetCommName HcclGetHcclBuffer HcclGetRankId HcclGetRankSize
        HcclRankGraphGetInstSizeListByLayer HcclRankGraphGetLayers HcclRankGraphGetLinks
        HcclThreadAcquire HcclThreadAcquireWithStream HcclThreadExportToCommEngine
        HcclThreadResGetInfo HcommThreadNotifyRecordOnThread HcommThreadNotifyWaitOnThread
    };
    // SAFETY: each is this crate's function of that name.
    unsafe { Functions::find(|name| all.get(name).copied()) }.expect("the list has every function")
}

/// Has HCCL create a communicator on devices `0..ranks`, and returns its ranks on the hosted
/// transport.
///
/// # Safety
/// `ccl_kernel` is our build of `libccl_kernel`.
pub unsafe fn create_hosted(
    (runtime, ranks): (&Runtime, u32),
    kernel: &Kernel,
    options: &Options,
    ccl_kernel: &'static [u8],
) -> Result<Vec<Communicator>> {
    let devices = (0..ranks).map(|rank| Device::open(runtime, rank)).collect::<Result<Vec<_>>>()?;
    let comms = match runtime.hcomm().transpose()? {
        // SAFETY: only the host crate makes calls on them.
        Some(functions) => unsafe { HcclComm::create_all(functions, &Vec::from_iter(0..ranks)) }
            .map_err(|error| Error::runtime(0, error))?,
        // SAFETY: the caller's promise.
        None => unsafe { create_stand_in(&devices, kernel, options, ccl_kernel) }?,
    };
    // SAFETY: each is new, and on its device.
    let own = |(device, comm)| unsafe { Communicator::own_hccl(device, comm, kernel, options) };
    // Every rank is tried, since one that is never owned is never destroyed.
    Vec::from_iter(devices.iter().zip(comms).map(own)).into_iter().collect()
}

/// # Safety
/// As for [`create_hosted`].
unsafe fn create_stand_in(
    devices: &[Device],
    kernel: &Kernel,
    options: &Options,
    ccl_kernel: &'static [u8],
) -> Result<Vec<HcclComm>> {
    static CREATED: AtomicU64 = AtomicU64::new(0);
    let options = custom::options_of_host(options);
    let mut members = Vec::new();
    for device in devices {
        // SAFETY: the caller's promise.
        unsafe { custom::preload(device, ccl_kernel) }?;
        members.push((device.clone(), options.clone()));
    }
    let name = format!("hosted_{}", CREATED.fetch_add(1, Ordering::Relaxed));
    let name = CString::new(name).expect("it has no NUL");
    let register = |rank| {
        let in_process = InProcess { ccl_kernel, streams: Default::default() };
        let handle = registry::insert_with(rank, name.clone(), Some(in_process));
        // SAFETY: it is a communicator of this crate's, which only the host crate makes calls on.
        unsafe { HcclComm::new(functions(), handle) }
    };
    Ok(Communicator::create_on(&members, kernel)?.into_iter().map(register).collect())
}
