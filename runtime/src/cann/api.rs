//! The functions of CANN's libraries, which are looked up at run time.

use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};

use libloading::Library;

use super::abi::{
    Attributes, DataReport, Handle, NotifyInfo, PointerAttributes, QueuedReport, ServerPids,
};
use crate::hcomm::Functions;

/// Declares a table of function pointers, and `find`, which fills it from a library. A function
/// returns a status code unless it says otherwise.
macro_rules! functions {
    ($(#[$doc:meta])* $table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* } optional { $($optional:ident($($parameter:ty),*) $(-> $output:ty)?;)* }) => {
        $(#[$doc])*
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> functions!(@result $($result)?),)*
            $(pub $optional: Option<unsafe extern "C" fn($($parameter),*) -> functions!(@result $($output)?)>,)*
        }

        impl $table {
            pub fn find(library: &Library) -> Result<Self, String> {
                let missing = |name| format!("it has no {name}; CANN 9.1 or later is needed");
                // SAFETY: the types are those of the vendor's headers, and the library is never unloaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| missing(stringify!($name)))?,)*
                        $($optional: library.get(stringify!($optional)).ok().map(|symbol| *symbol),)*
                    })
                }
            }
        }
    };
    (@result) => { i32 };
    (@result $result:ty) => { $result };
}
pub(super) use functions;

functions! {
    /// CANN's public interface, AscendCL.
    Acl {
        aclInit(*const c_char);
        aclFinalize();
        aclGetRecentErrMsg() -> *const c_char;
        aclrtGetDeviceCount(*mut u32);
        aclrtSetDevice(i32);
        aclrtGetDevice(*mut i32);
        aclrtResetDevice(i32);
        aclrtGetCurrentContext(*mut Handle);
        aclrtSetCurrentContext(Handle);
        aclrtGetSocName() -> *const c_char;
        aclrtDeviceGetBareTgid(*mut i32);
        aclrtPointerGetAttributes(*const c_void, *mut PointerAttributes);
        aclrtIpcMemGetExportKey(*mut c_void, usize, *mut c_char, usize, u64);
        aclrtIpcMemSetImportPid(*const c_char, *mut i32, usize);
        aclrtIpcMemImportByKey(*mut *mut c_void, *const c_char, u64);
        aclrtIpcMemClose(*const c_char);
        aclrtNotifySetImportPid(Handle, *mut i32, usize);
        aclrtSetOpExecuteTimeOut(u32);
        aclrtMalloc(*mut *mut c_void, usize, u32);
        aclrtFree(*mut c_void);
        aclrtMemcpy(*mut c_void, usize, *const c_void, usize, u32);
        aclrtMemcpyAsync(*mut c_void, usize, *const c_void, usize, u32, Handle);
        aclrtReduceAsync(*mut c_void, *const c_void, u64, u32, u32, Handle, *mut c_void);
        aclrtCreateStreamWithConfig(*mut Handle, u32, u32);
        aclrtDestroyStreamForce(Handle);
        aclrtStreamGetId(Handle, *mut i32);
        aclrtSynchronizeStream(Handle);
        aclrtStreamQuery(Handle, *mut u32);
        aclrtStreamAbort(Handle);
        aclrtStreamStop(Handle);
        aclrtCreateEventExWithFlag(*mut Handle, u32);
        aclrtQueryEventStatus(Handle, *mut u32);
        aclrtEventElapsedTime(*mut f32, Handle, Handle);
        aclrtDestroyEvent(Handle);
        aclrtRecordEvent(Handle, Handle);
        aclrtStreamWaitEvent(Handle, Handle);
        aclrtCreateNotify(*mut Handle, u64);
        aclrtDestroyNotify(Handle);
        aclrtGetNotifyId(Handle, *mut u32);
        aclrtRecordNotify(Handle, Handle);
        aclrtWaitAndResetNotify(Handle, Handle, u32);
        aclrtNotifyBatchReset(*mut Handle, usize);
        aclrtNotifyGetExportKey(Handle, *mut c_char, usize, u64);
        aclrtNotifyImportByKey(*mut Handle, *const c_char, u64);
        aclrtBinaryLoadFromFile(*const c_char, *const Attributes, *mut Handle);
        aclrtBinaryUnLoad(Handle);
        aclrtBinaryGetFunction(Handle, *const c_char, *mut Handle);
        aclrtKernelArgsInit(Handle, *mut Handle);
        aclrtKernelArgsAppend(Handle, *const c_void, usize, *mut Handle);
        aclrtKernelArgsFinalize(Handle);
        aclrtLaunchKernelWithConfig(Handle, u32, Handle, *const Attributes, Handle, *mut c_void);
    }
    optional {
        aclrtGetPhyDevIdByUserDevId(i32, *mut i32);
        aclrtGetPhyDevIdByLogicDevId(i32, *mut i32);
        aclrtBinaryLoadFromData(*const c_void, usize, *const Attributes, *mut Handle);
        aclrtRegisterCpuFunc(Handle, *const c_char, *const c_char, *mut Handle);
        aclrtGetDeviceInfo(u32, u32, *mut i64);
        aclrtIpcMemImportPidInterServer(*const c_char, *const ServerPids, usize);
        aclrtNotifySetImportPidInterServer(Handle, *const ServerPids, usize);
        aclrtMemP2PMap(*mut c_void, usize, i32, u64);
        aclrtCntNotifyCreate(*mut Handle, u64);
        aclrtCntNotifyGetId(Handle, *mut u32);
        aclrtCntNotifyDestroy(Handle);
        aclmdlRICaptureGetInfo(Handle, *mut u32, *mut Handle);
        aclmdlRICaptureThreadExchangeMode(*mut u32);
        aclmdlRIDestroyRegisterCallback(Handle, extern "C" fn(*mut c_void), *mut c_void);
        aclmdlRIAbort(Handle);
    }
}

functions! {
    /// The internal `rt*` functions that we need because AscendCL has no counterpart.
    Rt {
        rtStreamGetSqid(Handle, *mut u32);
        rtStreamGetCqid(Handle, *mut u32, *mut u32);
        rtGetPairPhyDevicesInfo(u32, u32, i32, *mut i64);
        rtGetPhyDeviceInfo(u32, i32, i32, *mut i64);
        rtEnableP2P(u32, u32, u32);
        rtDisableP2P(u32, u32);
        rtGetP2PStatus(u32, u32, *mut u32);
        rtNotifyGetPhyInfoExt(Handle, *mut NotifyInfo);
        rtGetNotifyAddress(Handle, *mut u64);
    }
    optional {
        rtStreamAddToModel(Handle, Handle);
    }
}

functions! {
    /// The profiler's library, which the runtime's own library loads.
    Msprof {
        MsprofRegisterCallback(u32, unsafe extern "C" fn(u32, *const c_void, u32) -> i32);
        MsprofSysCycleTime() -> u64;
        MsprofGetHashId(*const c_char, usize) -> u64;
        MsprofReportApi(u32, *const QueuedReport);
        MsprofReportAdditionalInfo(u32, *const DataReport, u32);
    }
    optional {}
}

functions! {
    /// The clock of the virtual NPU, which real libraries lack. Times are in nanoseconds.
    ClockHooks {
        aicpuClockNow() -> u64;
        aicpuClockPark(u64, u64) -> ();
        aicpuClockUnpark(u64) -> ();
        aicpuClockEnrol() -> u64;
        aicpuClockEnter(u64) -> ();
        aicpuClockLeave(u64) -> ();
    }
    optional {}
}

pub struct Api {
    pub acl: Acl,
    pub rt: Rt,
    pub profiler: Option<Msprof>,
    pub clock: Option<ClockHooks>,
    /// The path of `libruntime.so`, beside which the other libraries are.
    rt_path: PathBuf,
}

impl Api {
    /// Loads the libraries from the first of `folders` that has them. An empty path stands for the
    /// dynamic linker's own search. The error lists every attempt.
    pub fn load(folders: &[PathBuf]) -> Result<Self, String> {
        let mut attempts = String::from("looked for");
        // Older versions of CANN have only the second name.
        let names = ["libacl_rt.so", "libascendcl.so"];
        for path in folders.iter().flat_map(|folder| names.map(|name| folder.join(name))) {
            match Self::load_beside(&path) {
                Ok(api) => return Ok(api),
                Err(reason) if path.is_relative() => {
                    attempts += &format!("\n  on the library path: {reason}")
                }
                Err(reason) => attempts += &format!("\n  {reason}"),
            }
        }
        Err(attempts)
    }

    fn load_beside(acl_path: &Path) -> Result<Self, String> {
        let rt_path = acl_path.with_file_name("libruntime.so");
        let (acl, rt) = (open(acl_path)?, open(&rt_path)?);
        Ok(Self {
            acl: Acl::find(acl).map_err(|reason| format!("{}: {reason}", acl_path.display()))?,
            rt: Rt::find(rt).map_err(|reason| format!("{}: {reason}", rt_path.display()))?,
            profiler: Msprof::find(rt).ok(),
            clock: ClockHooks::find(acl).ok(),
            rt_path,
        })
    }

    /// Loads HCCL's `libhcomm` from beside the runtime's libraries.
    pub fn load_hcomm(&self) -> Result<Functions, String> {
        let path = self.rt_path.with_file_name("libhcomm.so");
        let library = open(&path)?;
        // SAFETY: the library is CANN's and is never unloaded, and each symbol is only an address.
        let found = unsafe { Functions::find(|name| library.get(name).ok().map(|it| *it)) };
        let path = path.display();
        found.map_err(|name| format!("{path} has no {name}; CANN 9.1 or later is needed"))
    }

    /// Has `find` fill a table from the library of this name, which is beside the runtime's.
    pub fn load_table<T>(
        &self,
        name: &str,
        find: fn(&Library) -> Result<T, String>,
    ) -> Result<T, String> {
        let path = self.rt_path.with_file_name(name);
        find(open(&path)?).map_err(|reason| format!("{}: {reason}", path.display()))
    }
}

/// Opens a library and never closes it, because CANN starts threads that run its code.
fn open(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: this runs the initialisers of the CANN that the user has chosen, as intended.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(std::error::Error::source(&error)
            .map_or_else(|| error.to_string(), ToString::to_string)),
    }
}
