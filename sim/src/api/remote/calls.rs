//! Both ends of each runtime call: the request that a client sends, and the server's answer.

use std::time::Duration;

use aicpu_runtime::calls::{
    BinaryHandle, Calls, Capture, Clock, ComputeCommand, CoreCall, CountNotifyHandle, DeviceId,
    DeviceInfo, EventHandle, FunctionHandle, GraphCommand, GraphHandle, Importer, KernelImage,
    MemoryKey, NotifyHandle, NotifyLocation, PhysicalId, Pointee, ProcessId, QueueIds, Result,
    RuntimeError, Side, StreamHandle, StreamTask, code,
};
use aicpu_runtime::claim::Note;
use aicpu_runtime::profiler::Profiler;
use aicpu_runtime::ub::{JettyInfo, JettyOffer, PortAddress, UbCalls, UbDevice, UbHandle, UbPath};
use aicpu_shared::sqe::{EngineOp, Opcode};
use aicpu_shared::{DataType, LinkType, Timeout};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connection::{Client, connection_error};

/// Longer copies are split into pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

fn pieces(start: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |piece| start.wrapping_add(piece * PIECE_BYTES as u64))
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Plain(Plain),
    Link(DeviceId, PhysicalId),
    Compute(DeviceId, StreamHandle, ComputeCommand),
    /// A call that reads so many bytes.
    Core(DeviceId, (StreamHandle, u64), CoreCall, usize),
    Upload(DeviceId, u64),
    Download(DeviceId, u64, usize),
    Enqueue(DeviceId, StreamHandle, Task),
    /// Loads the library that has this file name. Its bytes are the payload.
    Load(DeviceId, String),
}

impl Request {
    /// How many bytes follow a successful reply.
    pub fn output_bytes(&self) -> usize {
        if let Self::Download(.., bytes) | Self::Core(.., bytes) = *self { bytes } else { 0 }
    }
}

/// A [`StreamTask`] without a launch's block, which travels as the payload.
#[derive(Serialize, Deserialize)]
pub enum Task {
    Copy([u64; 3], Option<u8>),
    Record(NotifyHandle),
    Wait(NotifyHandle, u32),
    RecordEvent(EventHandle),
    WaitEvent(EventHandle),
    Launch(FunctionHandle, u32),
}

impl Task {
    /// Splits a task into its serializable part and its payload.
    fn split(task: StreamTask<'_>) -> Option<(Self, &[u8])> {
        let task = match task {
            StreamTask::Copy { destination, source, bytes, reduce } => {
                Self::Copy([destination, source, bytes], reduce.map(Opcode::byte))
            }
            StreamTask::Record(notify) => Self::Record(notify),
            StreamTask::Wait(notify, limit) => Self::Wait(notify, limit.to_wire()),
            StreamTask::RecordEvent(event) => Self::RecordEvent(event),
            StreamTask::WaitEvent(event) => Self::WaitEvent(event),
            StreamTask::Launch { function, block, limit } => {
                return Some((Self::Launch(function, limit.to_wire()), block));
            }
            _ => return None,
        };
        Some((task, &[]))
    }

    /// Rebuilds the task. Returns `None` if it names an unknown reduction.
    fn join(self, block: &[u8]) -> Option<StreamTask<'_>> {
        Some(match self {
            Self::Copy([destination, source, bytes], byte) => {
                let of_type = |&data_type| EngineOp::ALL.map(|op| Opcode::new(data_type, op));
                let mut opcodes = DataType::ALL.iter().flat_map(of_type).flatten();
                let reduce = byte.and_then(|byte| opcodes.find(|opcode| opcode.byte() == byte));
                let task = StreamTask::Copy { destination, source, bytes, reduce };
                (reduce.is_some() == byte.is_some()).then_some(task)?
            }
            Self::Record(notify) => StreamTask::Record(notify),
            Self::Wait(notify, limit) => StreamTask::Wait(notify, Timeout::from_wire(limit)),
            Self::RecordEvent(event) => StreamTask::RecordEvent(event),
            Self::WaitEvent(event) => StreamTask::WaitEvent(event),
            Self::Launch(function, limit) => {
                StreamTask::Launch { function, block, limit: Timeout::from_wire(limit) }
            }
        })
    }
}

/// Generates both ends of the calls whose arguments and results serialize as they are. `as` gives
/// the owned type of a borrowed argument. A trait's other calls follow its `with`.
macro_rules! plain_calls {
    ($(impl $trait:ident {
        $($name:ident($($argument:ident: $type:ty $(as $owned:ty)?),*) -> $result:ty;)*
    } with { $($other:item)* })*) => {
        #[derive(Serialize, Deserialize)]
        #[allow(non_camel_case_types)]
        pub enum Plain { $($($name($(plain_calls!(@owned $type $(as $owned)?)),*),)*)* }

        impl Plain {
            fn answer(self, runtime: &dyn Calls) -> Result<Value> {
                match self {$($(
                    Self::$name($($argument),*) => runtime
                        .$name($(plain_calls!(@lent $argument $($owned)?)),*)
                        .map(|result| json!(result)),
                )*)*}
            }
        }

        $(impl $trait for Client {
            $(fn $name(&self, $($argument: $type),*) -> Result<$result> {
                self.call(Request::Plain(Plain::$name($($argument.to_owned()),*)), &[], &mut [])
            })*

            $($other)*
        })*
    };
    (@owned $type:ty) => { $type };
    (@owned $type:ty as $owned:ty) => { $owned };
    (@lent $argument:ident) => { $argument };
    (@lent $argument:ident $owned:ty) => { &$argument };
}

plain_calls! {
    impl UbCalls {
        open_ub(device: DeviceId) -> UbDevice;
        ub_paths(device: DeviceId, peer_ports: &[PortAddress] as Vec<PortAddress>) -> Vec<UbPath>;
        create_jetty(device: DeviceId, port: u32, blocks: u32, token_value: u32) -> JettyInfo;
        import_jetty(device: DeviceId, port: u32, own: (u64, u32), peer: &JettyOffer as JettyOffer) -> (UbHandle, u32);
        allocate_token(device: DeviceId, port: u32) -> (UbHandle, u32);
        notify_register(device: DeviceId, notify_id: u32) -> u64;
        register_segment(device: DeviceId, token: UbHandle, range: (u64, u64), token_value: u32) -> (UbHandle, Vec<u8>);
        import_segment(device: DeviceId, port: u32, key: &[u8] as Vec<u8>, token_value: u32) -> UbHandle;
        release_ub(device: DeviceId, handle: UbHandle) -> ();
    } with {}

    impl Calls {
        set_visible_devices(list: &str as String) -> ();
        device_count() -> u32;
        physical_id(device: DeviceId) -> PhysicalId;
        open_device(device: DeviceId) -> DeviceInfo;
        close_device(device: DeviceId) -> ();
        process_id(device: DeviceId) -> ProcessId;
        master_id(device: DeviceId, of: PhysicalId) -> u32;
        set_peer_access(device: DeviceId, peer: PhysicalId, enabled: bool) -> ();
        peer_access_ready(device: DeviceId, peer: PhysicalId) -> bool;
        allocate(device: DeviceId, bytes: u64) -> u64;
        allocate_shared(device: DeviceId, bytes: u64, path: &str as String) -> u64;
        free(device: DeviceId, address: u64) -> ();
        fill(device: DeviceId, address: u64, value: u8, bytes: u64) -> ();
        annotate(device: DeviceId, stream: StreamHandle, note: &Note as Note) -> ();
        pointee(device: DeviceId, address: u64) -> Option<Pointee>;
        map_for_peer(device: DeviceId, address: u64, bytes: u64, accessor: DeviceId) -> ();
        export_memory(device: DeviceId, address: u64, bytes: u64) -> MemoryKey;
        allow_memory(device: DeviceId, key: &str as String, importer: Importer) -> ();
        import_memory(device: DeviceId, key: &str as String) -> u64;
        close_memory(device: DeviceId, key: &str as String) -> ();
        create_stream(device: DeviceId, side: Side) -> StreamHandle;
        destroy_stream(device: DeviceId, stream: StreamHandle) -> ();
        queue_ids(device: DeviceId, stream: StreamHandle) -> QueueIds;
        synchronize(device: DeviceId, stream: StreamHandle, limit: Option<Duration>) -> bool;
        query_stream(device: DeviceId, stream: StreamHandle) -> bool;
        abort_stream(device: DeviceId, stream: StreamHandle) -> ();
        stop_stream(device: DeviceId, stream: StreamHandle) -> ();
        blocking_stream(device: DeviceId, stream: StreamHandle) -> StreamHandle;
        capture_of(device: DeviceId, stream: StreamHandle) -> Option<Capture>;
        add_to_capture(device: DeviceId, stream: StreamHandle, graph: GraphHandle) -> ();
        graph_status(device: DeviceId, graph: GraphHandle) -> bool;
        abort_graph(device: DeviceId, graph: GraphHandle) -> ();
        graph_command(device: DeviceId, command: GraphCommand) -> GraphHandle;
        create_event(device: DeviceId) -> EventHandle;
        synchronize_event(device: DeviceId, event: EventHandle, limit: Duration) -> bool;
        create_timing_event(device: DeviceId) -> EventHandle;
        elapsed(device: DeviceId, start: EventHandle, end: EventHandle) -> Duration;
        destroy_event(device: DeviceId, event: EventHandle) -> ();
        create_notify(device: DeviceId, side: Side) -> NotifyHandle;
        destroy_notify(device: DeviceId, notify: NotifyHandle) -> ();
        notify_id(device: DeviceId, notify: NotifyHandle) -> u32;
        export_notify(device: DeviceId, notify: NotifyHandle) -> String;
        allow_notify(device: DeviceId, notify: NotifyHandle, importer: Importer) -> ();
        import_notify(device: DeviceId, key: &str as String, side: Side) -> NotifyHandle;
        notify_location(device: DeviceId, notify: NotifyHandle) -> NotifyLocation;
        notify_address(device: DeviceId, notify: NotifyHandle) -> u64;
        reset_notifies(device: DeviceId, notifies: &[NotifyHandle] as Vec<NotifyHandle>) -> ();
        create_count_notify(device: DeviceId) -> (CountNotifyHandle, u32);
        destroy_count_notify(device: DeviceId, notify: CountNotifyHandle) -> ();
        set_kernel_watchdog(device: DeviceId, seconds: u32) -> ();
        unload_binary(device: DeviceId, binary: BinaryHandle) -> ();
        function(device: DeviceId, binary: BinaryHandle, name: &str as String) -> FunctionHandle;
    } with {
        fn clock(&self) -> &dyn Clock {
            &self.clock
        }

        fn profiler(&self) -> &dyn Profiler {
            &self.recorder
        }

        fn link(&self, device: DeviceId, peer: PhysicalId) -> Result<LinkType> {
            let code = self.call(Request::Link(device, peer), &[], &mut [])?;
            LinkType::from_code(code).ok_or_else(|| connection_error("no such link"))
        }

        fn upload(&self, device: DeviceId, address: u64, bytes: &[u8]) -> Result {
            pieces(address).zip(bytes.chunks(PIECE_BYTES)).try_for_each(|(address, piece)| {
                self.call(Request::Upload(device, address), piece, &mut [])
            })
        }

        fn download(&self, device: DeviceId, address: u64, bytes: &mut [u8]) -> Result {
            pieces(address).zip(bytes.chunks_mut(PIECE_BYTES)).try_for_each(|(address, piece)| {
                self.call(Request::Download(device, address, piece.len()), &[], piece)
            })
        }

        fn enqueue(&self, device: DeviceId, stream: StreamHandle, task: StreamTask) -> Result {
            let (task, block) = Task::split(task).ok_or_else(|| connection_error("no such task"))?;
            self.call(Request::Enqueue(device, stream, task), block, &mut [])
        }

        fn compute_command(&self, device: DeviceId, stream: StreamHandle, command: ComputeCommand) -> Result<bool> {
            let is_idle_wait = matches!(command, ComputeCommand::AwaitIdle(_));
            let ask = || self.call(Request::Compute(device, stream, command), &[], &mut []);
            if is_idle_wait { self.await_idle(stream, ask) } else { ask() }
        }

        fn core_call(&self, device: DeviceId, task: (StreamHandle, u64), call: CoreCall, (input, output): (&[u8], &mut [u8])) -> Result {
            self.call(Request::Core(device, task, call, output.len()), input, output)
        }

        fn load_binary(&self, device: DeviceId, image: KernelImage) -> Result<BinaryHandle> {
            self.call(Request::Load(device, image.file_name.into()), image.bytes, &mut [])
        }
    }
}

/// Makes a requested call. The bytes that it reads go to `output`.
pub fn answer(
    npu: &dyn Calls,
    request: Request,
    payload: &[u8],
    output: &mut [u8],
) -> Result<Value> {
    match request {
        Request::Plain(call) => return call.answer(npu),
        Request::Link(device, peer) => return npu.link(device, peer).map(|link| json!(link as u8)),
        Request::Compute(device, stream, command) => {
            return npu.compute_command(device, stream, command).map(Value::from);
        }
        Request::Load(device, file_name) => {
            let image = KernelImage { file_name: &file_name, bytes: payload, entry_points: &[] };
            return npu.load_binary(device, image).map(|binary| json!(binary));
        }
        Request::Core(device, task, call, _) => {
            npu.core_call(device, task, call, (payload, output))
        }
        Request::Upload(device, address) => npu.upload(device, address, payload),
        Request::Download(device, address, _) => npu.download(device, address, output),
        Request::Enqueue(device, stream, task) => {
            let unknown =
                || RuntimeError::new("aclrtReduceAsync", code::BAD_PARAMETER, "no such reduction");
            npu.enqueue(device, stream, task.join(payload).ok_or_else(unknown)?)
        }
    }
    .map(|()| Value::Null)
}
