//! The description of a call that ranks compare with each other.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::transport::ExportedMemory;
use crate::{DataType, ReduceOp};

/// The arguments that all ranks of one operation must agree on.
#[derive(Default)]
pub struct Call {
    pub operation: &'static str,
    pub data_type: Option<DataType>,
    pub count: Option<u64>,
    pub op: Option<ReduceOp>,
    pub root: Option<u32>,
    /// The protocol or algorithm.
    pub method: Option<&'static str>,
    /// The other options that change a collective's tasks.
    pub mode: Option<&'static str>,
    /// MC2's repeats and step size.
    pub pacing: Option<(u32, u32)>,
    /// The experts of a dispatch or a combine.
    pub experts: Option<u32>,
    /// If the counts differ by peer: the elements sent to each rank, and expected from each.
    pub counts: Option<[Vec<u64>; 2]>,
}

impl Call {
    pub fn new(operation: &'static str, data_type: DataType, count: Option<u64>) -> Self {
        Self { operation, data_type: Some(data_type), count, ..Self::default() }
    }
}

/// The fields of a [`Call`] that must be equal on all ranks, in a form that passes between
/// processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub operation: Cow<'static, str>,
    /// The data type, operator, method and mode.
    names: [Option<Cow<'static, str>>; 4],
    count: Option<u64>,
    root: Option<u32>,
    pacing: Option<(u32, u32)>,
    experts: Option<u32>,
}

impl Signature {
    /// Each field's name and value, as a diagnosis shows them.
    pub fn fields(&self) -> [(&'static str, String); 9] {
        fn text(value: Option<impl fmt::Display>) -> String {
            value.map_or_else(|| "none".into(), |value| value.to_string())
        }
        let [data_type, op, method, mode] = self.names.each_ref().map(|name| text(name.as_ref()));
        let pacing = |(repeats, step)| format!("{repeats} repeats in steps of {step}");
        [
            ("operation", self.operation.to_string()),
            ("dtype", data_type),
            ("count", text(self.count)),
            ("op", op),
            ("root", text(self.root)),
            ("method", method),
            ("mode", mode),
            ("pacing", text(self.pacing.map(pacing))),
            ("experts", text(self.experts)),
        ]
    }
}

/// One rank's call, as it is announced to the other ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PostedCall {
    pub call: Signature,
    /// The operation's number on the calling rank.
    pub sequence: u64,
    /// The buffers that peers will access directly, in offload mode.
    pub buffers: Vec<ExportedMemory>,
    /// See [`Call::counts`].
    pub counts: Option<[Vec<u64>; 2]>,
}

impl PostedCall {
    pub fn new(call: Call, sequence: u64, buffers: Vec<ExportedMemory>) -> Self {
        let Call { operation, data_type, count, op, root, method, mode, pacing, experts, counts } =
            call;
        let names = [data_type.map(DataType::name), op.map(ReduceOp::name), method, mode];
        let names = names.map(|name| name.map(Cow::from));
        let call = Signature { operation: operation.into(), names, count, root, pacing, experts };
        Self { call, sequence, buffers, counts }
    }
}

/// A set of calls that match in order: a rank's nth call in a scope pairs with the others' nth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MatchScope {
    Collective,
    Messages { sender: u32, receiver: u32 },
}

impl MatchScope {
    /// The ranks that take part, in a communicator of `ranks`.
    pub fn members(self, ranks: u32) -> Vec<u32> {
        match self {
            Self::Collective => Vec::from_iter(0..ranks),
            Self::Messages { sender, receiver } => vec![sender, receiver],
        }
    }
}
