//! Reads `HcclCommConfig`, and keeps the process-wide settings of `HcclSetConfig`.

use std::ffi::{CStr, CString};
use std::mem::offset_of;

use aicpu_host::{Options, Timeout};
use parking_lot::Mutex;

use super::variables::report_missing_engine;
use crate::ffi::{Code, Failure, Result, c_slice, ensure, export, non_null, write_out};

const MAGIC: u32 = 0xF0F0_F0F0;
const UNSET: u32 = u32::MAX;
/// The level of `HCCL_DETERMINISTIC` that reduces in rank order.
const STRICT: u32 = 2;
/// Values of `hcclOpExpansionMode`. HCCL falls back to the AICPU in every mode except `AIV_ONLY`.
const AIV: u32 = 3;
const AIV_ONLY: u32 = 4;
const LAST_CCU_MODE: u32 = 6;
/// One more than `HCCL_COMM_CONFIG_EXEC_TIMEOUT`, the last capability whose field has an effect.
const CAPABILITIES: u32 = 9;

/// The level of `HCCL_DETERMINISTIC` that `HcclSetConfig` has set. It overrides the environment.
static DETERMINISTIC: Mutex<Option<u32>> = Mutex::new(None);

/// The start of `HcclCommConfig`, which `HcclCommConfigInit` fills.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ConfigHeader {
    size: u64,
    magic: u32,
    _version: u32,
    _reserved: u64,
}

/// The layout of `HcclCommConfig`, up to the last field that has an effect.
#[repr(C)]
struct Fields {
    header: ConfigHeader,
    buffer_megabytes: u32,
    deterministic: u32,
    name: [u8; 128],
    _udi: [u8; 128],
    expansion_mode: u32,
    _network_and_job: [u32; 6],
    timeout_seconds: u32,
}
const _: () = assert!(offset_of!(Fields, timeout_seconds) == 316);

/// The settings that a communicator is created with.
pub struct Config {
    pub options: Options,
    pub name: Option<CString>,
}

impl Config {
    pub fn from_env() -> Result<Self> {
        let mut options = Options::from_env()?;
        if let Some(level) = *DETERMINISTIC.lock() {
            options = options.strict_order(level == STRICT);
        }
        Ok(Self { options, name: None })
    }

    /// Reads an `HcclCommConfig`, and takes its unset fields from the environment. A program built
    /// with older headers passes a shorter struct, and the fields that it lacks count as unset.
    ///
    /// # Safety
    /// `config` is null, or points to as many bytes as its header says.
    pub unsafe fn read(config: *const ConfigHeader) -> Result<Self> {
        // SAFETY: the caller guarantees it.
        let ConfigHeader { size, magic, .. } = *non_null("the config", unsafe { config.as_ref() })?;
        let initialised = magic == MAGIC && size >= size_of::<ConfigHeader>() as u64;
        ensure!(initialised, Para, "the config was not initialised with HcclCommConfigInit");
        let len = size_of::<Fields>().min(size as usize);
        // SAFETY: the caller guarantees it.
        let bytes = unsafe { c_slice("the config", config.cast::<u8>(), len) }?;
        let field = |offset: usize| {
            let word = u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?);
            (word != UNSET).then_some(word)
        };
        let refuse = |field: &str, value: u32, allowed: &str| {
            Err(Code::Para.because(format!("{field} is {}, but must be {allowed}", value as i32)))
        };

        let mut options = Self::from_env()?.options;
        options = match field(offset_of!(Fields, buffer_megabytes)) {
            Some(0) => return refuse("hcclBufferSize", 0, "at least 1"),
            Some(megabytes) => options.staging_bytes(2 * (u64::from(megabytes) << 20)),
            None => options,
        };
        options = match field(offset_of!(Fields, deterministic)) {
            Some(level @ 0..=STRICT) => options.strict_order(level == STRICT),
            Some(level) => return refuse("hcclDeterministic", level, "0, 1 or 2"),
            None => options,
        };
        match field(offset_of!(Fields, expansion_mode)) {
            None | Some(..AIV) => {}
            Some(AIV_ONLY) => return Err(Failure::aicpu_only("hcclOpExpansionMode 4, AIV only,")),
            Some(mode @ AIV..=LAST_CCU_MODE) => {
                let engine = if mode == AIV { "AIV" } else { "CCU" };
                report_missing_engine("hcclOpExpansionMode", engine);
            }
            Some(mode) => return refuse("hcclOpExpansionMode", mode, "0 to 6"),
        }
        options = match field(offset_of!(Fields, timeout_seconds)) {
            Some(limit @ 0..=Timeout::MAX_SECONDS) => options.timeout(Timeout::from_wire(limit)),
            Some(limit) => return refuse("hcclExecTimeOut", limit, "seconds, 0 for never, or -1"),
            None => options,
        };
        let name = bytes.get(offset_of!(Fields, name)..offset_of!(Fields, _udi)).unwrap_or(&[0]);
        let name = CStr::from_bytes_until_nul(name)
            .map_err(|_| Code::Para.because("hcclCommName must be shorter than 128 bytes"))?;
        Ok(Self { options, name: (!name.is_empty()).then(|| name.into()) })
    }
}

fn deterministic_level_from_env() -> Option<u32> {
    let value = std::env::var("HCCL_DETERMINISTIC").ok()?;
    let is_value = |name: &&str| name.eq_ignore_ascii_case(value.trim());
    ["false", "true", "strict"].iter().position(is_value).map(|level| level as u32)
}

// The only `HcclConfig` key is 0, `HCCL_DETERMINISTIC`.
export! { "hcomm":
    fn HcclSetConfig(key: u32, level: u32) {
        ensure!(key == 0, Para, "{key} is not an HcclConfig");
        ensure!(level <= STRICT, Para, "HCCL_DETERMINISTIC is 0, 1 or 2, not {}", level as i32);
        *DETERMINISTIC.lock() = Some(level);
        Ok(())
    }

    fn HcclGetConfig(key: u32, level: Option<&mut u32>) {
        write_out(level, || {
            ensure!(key == 0, Para, "{key} is not an HcclConfig");
            Ok(DETERMINISTIC.lock().or_else(deterministic_level_from_env).unwrap_or(0))
        })
    }
}

#[unsafe(export_name = "aicpu_hcomm_HcclGetCommConfigCapability")]
extern "C" fn HcclGetCommConfigCapability() -> u32 {
    CAPABILITIES
}
