//! Injects faults into the virtual NPU, so that tests can show that each probe can fail. The probes
//! are not told about them.

use std::str::FromStr;

use aicpu::sim::VirtualNpu;
use aicpu::sqe::Sqe;
use clap::ValueEnum;

use super::order::ProbeName;

#[derive(Clone)]
pub struct Injection {
    pub text: String,
    probe: ProbeName,
    fault: Fault,
}

#[derive(Clone, Copy)]
enum Fault {
    /// The device skips entries of this SQE type.
    Drop(u8),
    /// This runtime call fails.
    Refuse(&'static str),
    Link,
    Crash,
    Hang,
}

impl FromStr for Injection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage = "expected PROBE: and drop:TYPE, refuse:CALL, link, crash or hang";
        let (probe, fault) = text.split_once(':').ok_or(usage)?;
        let fault = match Vec::from_iter(fault.split(':'))[..] {
            ["drop", kind] => {
                Fault::Drop(kind.parse().or(Err(format!("{kind:?} is no SQE type")))?)
            }
            ["refuse", call] => Fault::Refuse(call.to_owned().leak()),
            ["link"] => Fault::Link,
            ["crash"] => Fault::Crash,
            ["hang"] => Fault::Hang,
            _ => return Err(usage.into()),
        };
        Ok(Self { text: text.into(), probe: ProbeName::from_str(probe, true)?, fault })
    }
}

impl Injection {
    pub fn apply(&self, probe: ProbeName, npu: &VirtualNpu) {
        let drop_entries = |dropped: Box<dyn Fn(Sqe) -> bool + Send>| {
            // SAFETY: no entry is changed.
            #[allow(unsafe_code)]
            unsafe {
                npu.rewrite_entries(move |_, sqe| (!dropped(sqe)).then_some(sqe));
            }
        };
        match self.fault {
            _ if probe != self.probe => {}
            Fault::Drop(kind) => drop_entries(Box::new(move |sqe| sqe.kind() == kind)),
            Fault::Refuse(call) => npu.refuse_call(call, 0),
            Fault::Link => npu.break_link(0, 1),
            Fault::Crash => drop_entries(Box::new(|_| std::process::abort())),
            Fault::Hang => drop_entries(Box::new(|_| {
                loop {
                    std::thread::park();
                }
            })),
        }
    }
}
