//! Starts HCCP on a device, keeps a context for each of its ports, and stops it again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use zerocopy::FromZeros;

use super::abi::{self, Counted, Handle, Info, InitConfig, Limits, NetRt, PortInfo, Ra};
use crate::calls::{DeviceId, PhysicalId, Result, RuntimeError};
use crate::cann::api::Api;
use crate::cann::invoke::{output, unsupported};
use crate::ub::UbDevice;

/// How long HCCP may take to start, or to answer a request.
const ANSWER_LIMIT: Duration = Duration::from_secs(120);

/// Whether `AICPU_NATIVE_UB` lets this process start HCCP.
pub fn is_allowed() -> crate::Result<bool> {
    let switch = |text: &str| ["0", "1"].iter().position(|&known| known == text);
    Ok(crate::env::variable("AICPU_NATIVE_UB", "0 or 1", switch)? == Some(1))
}

/// Calls one of a table's functions, and checks its status.
macro_rules! hccp {
    ($table:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: each pointer is to a live value of the declared type, and each handle is HCCP's.
        $crate::cann::hccp::check(stringify!($name), unsafe { ($table.$name)($($argument),*) })
    };
}
pub(in crate::cann) use hccp;

pub fn check(call: &'static str, code: i32) -> Result {
    match code {
        0 => Ok(()),
        _ => Err(RuntimeError::new(call, code, "HCCP gives its reason only in CANN's log")),
    }
}

/// Repeats `call` while it returns the code `busy`, for a limited time.
pub fn repeat_while(busy: i32, mut call: impl FnMut() -> Result) -> Result {
    let start = Instant::now();
    loop {
        match call() {
            Err(error) if error.code == busy && start.elapsed() < ANSWER_LIMIT => {
                std::thread::sleep(start.elapsed() / 8)
            }
            ended => return ended,
        }
    }
}

/// HCCP on one device, as this process uses it.
pub struct Service {
    pub ra: Ra,
    pub rt: NetRt,
    /// How we have started it, unless HCCL had done so before.
    started: Option<InitConfig>,
    physical_id: u32,
    ports: Vec<PortInfo>,
    token_value: u32,
    contexts: BTreeMap<u32, Context>,
    /// What each handle that we have given out names, and its context.
    pub objects: HashMap<Handle, (Object, Handle)>,
    /// The ids of the notifies whose registers are mapped into its process.
    pub mapped_notifies: HashSet<u32>,
}

#[derive(Clone, Copy)]
pub enum Object {
    Jetty,
    ImportedJetty,
    Token,
    Segment,
    ImportedSegment,
}

/// What the jetties and segments of one port share.
#[derive(Clone, Copy)]
pub struct Context {
    pub handle: Handle,
    pub completions: Handle,
    pub limits: Limits,
    /// The service level of its jetties, once a path has said which are allowed.
    pub priority: Option<u8>,
}

impl Service {
    fn start(api: &Api, PhysicalId(physical_id): PhysicalId) -> Result<Self> {
        let missing = |why| unsupported("RaInit", format!("native UB needs HCCP's library: {why}"));
        let ra = api.load_table("libra.so", Ra::find).map_err(missing)?;
        let rt = api.load_table("libruntime.so", NetRt::find).map_err(missing)?;
        let argument = format!("--hdcType={}\0", abi::CHANNEL_TYPE);
        let argument = Counted(argument.as_ptr().cast(), argument.len() as u64 - 1);
        hccp!(rt, rtOpenNetService(&Counted(&argument, 1)))?;
        let mut config = InitConfig {
            physical_id,
            position: abi::ON_DEVICE,
            channel_type: abi::CHANNEL_TYPE,
            is_async: 1,
            ..FromZeros::new_zeroed()
        };
        let started = match repeat_while(abi::TRY_AGAIN, || hccp!(ra, RaInit(&mut config))) {
            Err(error) if error.code == abi::ALREADY_STARTED => None,
            result => result.map(|()| Some(config))?,
        };
        let (ports, contexts, objects, mapped_notifies) = Default::default();
        let mut service = Self {
            ra,
            rt,
            started,
            physical_id,
            ports,
            token_value: 0,
            contexts,
            objects,
            mapped_notifies,
        };
        service.list_ports().map(|()| service)
    }

    fn list_ports(&mut self) -> Result {
        let mut info = Info { mode: abi::ON_DEVICE, physical_id: self.physical_id };
        let mut count = output(|count| hccp!(self.ra, RaGetDevEidInfoNum(info, count)))?;
        if count == 0 {
            return Err(unsupported("RaGetDevEidInfoNum", "it has no UB port".into()));
        }
        self.ports.resize(count as usize, PortInfo::new_zeroed());
        hccp!(self.ra, RaGetDevEidInfoList(info, self.ports.as_mut_ptr(), &mut count))?;
        self.ports.truncate(count as usize);
        hccp!(self.ra, RaGetSecRandom(&mut info, &mut self.token_value))
    }

    pub fn describe(&self) -> UbDevice {
        let ports = self.ports.iter().map(|port| port.eid).collect();
        UbDevice { ports, token_value: self.token_value }
    }

    /// The context of a port, which its first use creates.
    pub fn context(&mut self, port: u32) -> Result<&mut Context> {
        if !self.contexts.contains_key(&port) {
            let context = self.create_context(port)?;
            self.contexts.insert(port, context);
        }
        Ok(self.contexts.get_mut(&port).expect("it has been created"))
    }

    fn create_context(&self, port: u32) -> Result<Context> {
        const POLLED_BY_SCHEDULER: u32 = 1;
        let no_port = || unsupported("RaCtxInit", format!("there is no port {port}"));
        let PortInfo { index, eid, .. } = *self.ports.get(port as usize).ok_or_else(no_port)?;
        let (ra, physical_id, mut mode) = (&self.ra, self.physical_id, [abi::ON_DEVICE, 0, 0, 0]);
        let mut own = abi::ContextAttributes { physical_id, index, eid, ..FromZeros::new_zeroed() };
        let handle = output(|handle| hccp!(ra, RaCtxInit(&mut mode, &mut own, handle)))?;
        let mut limits = Limits::new_zeroed();
        let mut queue = abi::CompletionQueue {
            depth: 32768,
            mode: POLLED_BY_SCHEDULER,
            ..FromZeros::new_zeroed()
        };
        let completions = hccp!(ra, RaGetDevBaseAttr(handle, &mut limits))
            .and_then(|()| output(|created| hccp!(ra, RaCtxCqCreate(handle, &mut queue, created))))
            .inspect_err(|_| _ = hccp!(ra, RaCtxDeinit(handle)))?;
        Ok(Context { handle, completions, limits, priority: None })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let closed = self.contexts.values().flat_map(|&Context { handle, completions, .. }| {
            [
                hccp!(self.ra, RaCtxCqDestroy(handle, completions)),
                hccp!(self.ra, RaCtxDeinit(handle)),
            ]
        });
        let stopped = self.started.iter_mut().map(|config| hccp!(self.ra, RaDeinit(config)));
        for error in closed.chain(stopped).filter_map(std::result::Result::err) {
            tracing::warn!(target: "aicpu_host", "{error}");
        }
    }
}

pub type SharedService = Arc<Mutex<Service>>;
type WeakService = Weak<Mutex<Service>>;

/// The services that one runtime uses, each for as long as its device is open.
#[derive(Default)]
pub struct Services(Mutex<HashMap<DeviceId, SharedService>>);

impl Services {
    /// Returns the service of `device`, which is current, and starts it if nobody has.
    pub fn open(&self, api: &Api, device: DeviceId, id: PhysicalId) -> Result<SharedService> {
        /// HCCP starts once for each process and device, however many runtimes have loaded a CANN.
        /// The address of a function tells one CANN from another.
        static STARTED: Mutex<BTreeMap<(usize, DeviceId), WeakService>> =
            Mutex::new(BTreeMap::new());
        let mut started = STARTED.lock();
        let known = started.entry((api.acl.aclInit as usize, device)).or_default();
        let service = match known.upgrade() {
            Some(service) => service,
            None => Arc::new(Mutex::new(Service::start(api, id)?)),
        };
        *known = Arc::downgrade(&service);
        self.0.lock().insert(device, service.clone());
        Ok(service)
    }

    pub fn get(&self, device: DeviceId) -> Result<SharedService> {
        let closed = || unsupported("RaInit", "UB has not been opened".into());
        self.0.lock().get(&device).cloned().ok_or_else(closed)
    }

    /// Stops using the service of `device`, which is current and about to be closed.
    pub fn close(&self, device: DeviceId) {
        self.0.lock().remove(&device);
    }
}
