//! `HcclCommConfig`, and the settings of the whole process.

use std::ffi::{CStr, CString};
use std::mem::offset_of;

use aicpu_host::{Options, Timeout};
use parking_lot::Mutex;

use super::{Code, Result, export_hccl, give, items, present};

const MAGIC: u32 = 0xF0F0_F0F0;
const UNSET: u32 = u32::MAX;
const STRICT: u32 = 2;
/// Values of `hcclOpExpansionMode`. HCCL falls back to the AICPU from all but `AIV_ONLY`.
const AIV: u32 = 3;
const AIV_ONLY: u32 = 4;
const LAST_CCU_MODE: u32 = 6;
/// One more than the last capability whose field has an effect, the execution timeout.
const CAPABILITIES: u32 = 9;

/// What `HcclSetConfig` has set.
static DETERMINISTIC: Mutex<Option<u32>> = Mutex::new(None);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    size: u64,
    magic: u32,
    _version: u32,
    _reserved: u64,
}

/// `HcclCommConfig`, as far as the last field that has an effect.
#[repr(C)]
struct Fields {
    header: Header,
    buffer_megabytes: u32,
    deterministic: u32,
    name: [u8; 128],
    _udi: [u8; 128],
    expansion_mode: u32,
    _network_and_job: [u32; 6],
    timeout_seconds: u32,
}
const _: () = assert!(offset_of!(Fields, timeout_seconds) == 316);

/// What a communicator is created with.
pub struct Config {
    pub options: Options,
    pub name: Option<CString>,
}

impl Config {
    pub fn from_env() -> Result<Self> {
        let options = Options::from_env()?;
        let level = *DETERMINISTIC.lock();
        let options =
            level.iter().fold(options, |options, &level| options.strict_order(level == STRICT));
        Ok(Self { options, name: None })
    }

    /// An older caller's struct is shorter, and the fields that it lacks are unset.
    ///
    /// # Safety
    /// `config` is null, or as long as its header says.
    pub unsafe fn read(config: *const Header) -> Result<Self> {
        // SAFETY: the caller's promise.
        let Header { size, magic, .. } = *present("the config", unsafe { config.as_ref() })?;
        if magic != MAGIC || size < size_of::<Header>() as u64 {
            return Err(Code::Para.because("the config has not been through HcclCommConfigInit"));
        }
        // SAFETY: as above.
        let bytes = unsafe {
            items("the config", config.cast::<u8>(), size_of::<Fields>().min(size as usize))
        }?;
        let number = |offset: usize| {
            bytes
                .get(offset..)?
                .first_chunk()
                .map(|&word| u32::from_ne_bytes(word))
                .filter(|&word| word != UNSET)
        };
        let refuse = |field: &str, value: u32, allowed: &str| {
            Err(Code::Para.because(format!("{field} is {}, but must be {allowed}", value as i32)))
        };

        let mut options = Self::from_env()?.options;
        match number(offset_of!(Fields, buffer_megabytes)) {
            Some(0) => return refuse("hcclBufferSize", 0, "at least 1"),
            Some(megabytes) => options = options.staging_bytes(2 * (u64::from(megabytes) << 20)),
            None => {}
        }
        match number(offset_of!(Fields, deterministic)) {
            Some(level @ 0..=STRICT) => options = options.strict_order(level == STRICT),
            Some(level) => return refuse("hcclDeterministic", level, "0, 1 or 2"),
            None => {}
        }
        match number(offset_of!(Fields, expansion_mode)) {
            None | Some(..AIV) => {}
            Some(AIV_ONLY) => {
                return Err(crate::hcomm::out_of_scope("hcclOpExpansionMode 4, AIV only,"));
            }
            Some(mode @ AIV..=LAST_CCU_MODE) => {
                let engine = if mode == AIV { "AIV" } else { "CCU" };
                crate::process::report(
                    "hcclOpExpansionMode",
                    &format!("there is no {engine} here, so operators run on the AICPU"),
                );
            }
            Some(mode) => return refuse("hcclOpExpansionMode", mode, "0 to 6"),
        }
        match number(offset_of!(Fields, timeout_seconds)) {
            Some(seconds @ 0..=Timeout::MAX_SECONDS) => {
                options = options.timeout(Timeout::from_wire(seconds))
            }
            Some(seconds) => {
                return refuse("hcclExecTimeOut", seconds, "seconds, 0 for never, or -1");
            }
            None => {}
        }
        let name = bytes.get(offset_of!(Fields, name)..offset_of!(Fields, _udi)).unwrap_or(&[0]);
        let name = CStr::from_bytes_until_nul(name)
            .map_err(|_| Code::Para.because("hcclCommName must be shorter than 128 bytes"))?;
        Ok(Self { options, name: (!name.is_empty()).then(|| name.into()) })
    }
}

fn require_deterministic_key(key: u32) -> Result {
    if key == 0 { Ok(()) } else { Err(Code::Para.because(format!("{key} is no HcclConfig"))) }
}

export_hccl! { "hcomm":
    fn HcclSetConfig(key: u32, level: u32) {
        require_deterministic_key(key)?;
        if level > STRICT {
            return Err(Code::Para.because(format!("HCCL_DETERMINISTIC is 0, 1 or 2, not {}", level as i32)));
        }
        *DETERMINISTIC.lock() = Some(level);
        Ok(())
    }

    fn HcclGetConfig(key: u32, level: Option<&mut u32>) {
        let from_env = || {
            let text = std::env::var("HCCL_DETERMINISTIC").ok()?;
            (0..).zip(["false", "true", "strict"]).find(|(_, name)| name.eq_ignore_ascii_case(text.trim()))
        };
        give(level, || {
            require_deterministic_key(key)?;
            Ok(DETERMINISTIC.lock().or_else(|| Some(from_env()?.0)).unwrap_or(0))
        })
    }
}

#[unsafe(export_name = "aicpu_hcomm_HcclGetCommConfigCapability")]
extern "C" fn HcclGetCommConfigCapability() -> u32 {
    CAPABILITIES
}
