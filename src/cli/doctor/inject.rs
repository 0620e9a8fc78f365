//! Faults of the virtual NPU, which show that each probe can fail. The probes are told nothing.

use std::str::FromStr;

use aicpu::sim::VirtualNpu;
use clap::ValueEnum;

use super::ladder::Rung;

#[derive(Clone)]
pub struct Injection {
    pub text: String,
    rung: Rung,
    fault: Fault,
}

#[derive(Clone, Copy)]
enum Fault {
    /// Entries of this SQE type are not executed.
    Drop(u8),
    Refuse(&'static str),
    Link,
    Crash,
    Hang,
}

impl FromStr for Injection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (rung, fault) = match Vec::from_iter(text.split(':'))[..] {
            [rung, "drop", kind] => {
                (rung, Fault::Drop(kind.parse().map_err(|_| format!("{kind:?} is no SQE type"))?))
            }
            [rung, "refuse", call] => (rung, Fault::Refuse(call.to_owned().leak())),
            [rung, "link"] => (rung, Fault::Link),
            [rung, "crash"] => (rung, Fault::Crash),
            [rung, "hang"] => (rung, Fault::Hang),
            _ => {
                return Err(
                    "expected PROBE: and drop:TYPE, refuse:CALL, link, crash or hang".into()
                );
            }
        };
        Ok(Self { text: text.into(), rung: Rung::from_str(rung, true)?, fault })
    }
}

impl Injection {
    pub fn apply(&self, rung: Rung, npu: &VirtualNpu) {
        match self.fault {
            _ if rung != self.rung => {}
            Fault::Drop(kind) => npu.tamper(move |_, sqe| (sqe.kind() != kind).then_some(sqe)),
            Fault::Refuse(call) => npu.refuse_call(call, 0),
            Fault::Link => npu.break_link(0, 1),
            Fault::Crash => npu.tamper(|_, _| std::process::abort()),
            Fault::Hang => npu.tamper(|_, _| {
                loop {
                    std::thread::park();
                }
            }),
        }
    }
}
