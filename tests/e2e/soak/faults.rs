//! Many seeded jobs, each with one injected fault.

use std::collections::BTreeMap;
use std::time::Duration;

use aicpu::sim::{Usage, VirtualNpu};
use aicpu::sqe::kind;
use aicpu::{
    Algorithm, CauseKind, Communicator, Error, LinkType, Mc2, Options, Result, Soc, Timeout,
};
use fastrand::Rng;

use super::{Footprint, in_own_process, size};
use crate::collectives::{Case, Kind, run_cases};
use crate::rig::{Machine, SOCS, diagnosis, machine, rewrite_entries};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Absent,
    Late,
    LateInTime,
    Crash,
    Link,
    NoCommit,
    Mismatch,
    RefusedCall,
    DamagedEntry,
}
use Fault::*;
const FAULTS: [Fault; 9] =
    [Absent, Late, LateInTime, Crash, Link, NoCommit, Mismatch, RefusedCall, DamagedEntry];

/// The runtime calls that may be made to fail. Calls that release a resource are left out, since it
/// would then leak.
const CALLS: [&str; 11] = [
    "aclrtMalloc",
    "aclrtMemcpy",
    "aclrtCreateNotify",
    "aclrtGetNotifyId",
    "aclrtCreateStreamWithConfig",
    "aclrtRecordNotify",
    "aclrtWaitAndResetNotify",
    "aclrtLaunchKernelWithConfig",
    "aclrtSynchronizeStreamWithTimeout",
    "rtEnableP2P",
    "rtGetP2PStatus",
];

#[derive(Debug)]
struct Plan {
    fault: Fault,
    machine: Machine,
    options: Options,
    timeout: Duration,
    victim: u32,
    other: u32,
    /// The operations that succeed before the fault.
    before: Vec<Case>,
    case: Case,
    call: &'static str,
    /// A random number that varies when and how the fault happens.
    detail: u32,
}

impl Plan {
    fn new(seed: u32) -> Self {
        let random = &mut Rng::with_seed(seed.into());
        let (ranks, seconds) = (random.u32(2..=8), random.choice([5, 100, 1836]).unwrap());
        let options = Options::default()
            .timeout(Timeout::seconds(seconds))
            .offload(random.bool())
            .staging_bytes(random.u64(256..4096))
            .algorithm(*random.choice(Algorithm::ALL).unwrap());
        let case = |random: &mut Rng| {
            let count = random.usize(1..100);
            Case::random(random, count)
        };
        let victim = random.u32(..ranks);
        let (depth, soc) = (random.bool().then(|| random.u32(8..64)), random.choice(SOCS).unwrap());
        Self {
            fault: FAULTS[seed as usize % FAULTS.len()],
            machine: Machine {
                seed: Some(seed.into()),
                depth,
                link: (soc == Soc::A5 && ranks % 2 == 0).then_some(LinkType::Ub),
                ..machine(soc, ranks)
            },
            options,
            timeout: Duration::from_secs(seconds.into()),
            victim,
            other: (victim + random.u32(1..ranks)) % ranks,
            before: (0..random.u8(..4)).map(|_| case(random)).collect(),
            case: case(random),
            call: random.choice(CALLS).unwrap(),
            detail: random.u32(..),
        }
    }

    /// Injects the faults that are in the virtual NPU, not in a rank's calls.
    fn inject(&self, npu: &VirtualNpu) {
        let Self { victim, detail, .. } = *self;
        match self.fault {
            Link => npu.break_link(victim, self.other),
            RefusedCall => npu.refuse_call(self.call, detail % 4),
            DamagedEntry => {
                let mut seen = 0;
                rewrite_entries(npu, move |device, mut sqe| {
                    seen += u32::from(device == victim);
                    if device == victim && seen == 1 + detail % 12 {
                        match sqe.kind() {
                            kind::SDMA => sqe.0[4 + (detail >> 8) as usize % 2] = 0x10,
                            _ => sqe.0[0] |= 0x3F,
                        }
                    }
                    Some(sqe)
                });
            }
            _ => {}
        }
    }

    fn run_rank(&self, npu: &VirtualNpu, comm: &Communicator) -> Result {
        let (device, is_victim) = (comm.device(), comm.rank() == self.victim);
        // The all-to-all uses every link, and the barrier makes every rank meet the fault.
        let mut cases = [self.case, Case::new(Kind::AllToAll, 3), Case::new(Kind::Barrier, 0)];
        run_cases(comm, &self.before)?;
        if is_victim {
            self.inject(npu);
        }
        match self.fault {
            Absent if is_victim => {
                device.sleep(4 * self.timeout * (self.detail % 2));
                return Ok(());
            }
            Late if is_victim => device.sleep(self.timeout * (110 + self.detail % 200) / 100),
            LateInTime if is_victim => device.sleep(self.timeout * (self.detail % 90) / 100),
            Crash if is_victim => {
                let stream = device.stream()?;
                drop(self.case.queue(comm, &stream)?);
                device.sleep(Duration::from_micros((self.detail % 500).into()));
                comm.abort("planned");
            }
            NoCommit => {
                let (mc2, stream) = (Mc2::fine(comm, 1, 1)?, device.stream()?);
                let (ranks, compute) = (comm.ranks(), device.stream()?);
                let input = device.upload(&vec![1_u8; ranks as usize])?;
                mc2.all_to_all(&input, &device.alloc(input.len())?, &stream)?;
                let commits = if is_victim { self.detail % ranks } else { ranks };
                (0..commits).try_for_each(|_| mc2.commit(&compute))?;
                mc2.finish()?;
            }
            Mismatch => {
                cases[1] = match (is_victim, self.detail % 2) {
                    (false, _) => Case::new(Kind::AllReduce, 9),
                    (true, 0) => Case::new(Kind::AllReduce, 10),
                    (true, _) => Case::new(Kind::AllGather, 9),
                }
            }
            _ => {}
        }
        run_cases(comm, &cases)
    }

    /// Runs the job and checks its diagnosis. Returns whether it failed.
    fn run(&self) -> bool {
        let npu = VirtualNpu::new(self.machine.config().check(false)).unwrap();
        let kernel = aicpu::standard_kernel();
        let ranks =
            Communicator::create(&npu.runtime(), self.machine.ranks, &kernel, &self.options);
        let outcomes = aicpu::run_ranks(ranks.unwrap(), |comm| {
            let outcome = self.run_rank(&npu, comm);
            // Abort, as a program does after an error that the other ranks cannot see.
            let outcome = outcome.inspect_err(|error| comm.abort(error)).or_else(|_| comm.status());
            Ok::<_, Error>(outcome)
        });
        assert_eq!(npu.usage(), Usage::default());
        let reports =
            Vec::from_iter(outcomes.unwrap().into_iter().filter(Result::is_err).map(diagnosis));
        let Some(report) = reports.first() else {
            // Not every job makes the call that is to be refused.
            assert!(matches!(self.fault, LateInTime | RefusedCall), "nothing failed");
            return false;
        };
        assert!(reports.iter().all(|other| other == report), "{reports:?}");
        let pair = vec![self.victim.min(self.other), self.victim.max(self.other)];
        let expected = match self.fault {
            LateInTime => panic!("{report}"),
            RefusedCall => {
                assert!(report.cause.message.contains(self.call), "{report}");
                assert!(matches!(report.cause.kind, CauseKind::Runtime | CauseKind::Crash));
                return true;
            }
            Absent | Late => (CauseKind::Absent, vec![self.victim]),
            Crash => (CauseKind::Crash, vec![self.victim]),
            Link => (CauseKind::Link, pair),
            NoCommit => (CauseKind::NoCommit, vec![self.victim]),
            Mismatch if self.machine.ranks == 2 => (CauseKind::Mismatch, pair),
            Mismatch => (CauseKind::Mismatch, vec![self.victim]),
            DamagedEntry => (CauseKind::Task, vec![self.victim]),
        };
        assert_eq!((report.cause.kind, report.cause.ranks.clone()), expected, "{report}");
        true
    }
}

#[test]
fn mixed_faults_get_the_right_diagnosis_and_leave_nothing_behind() {
    in_own_process(|| {
        let (seeds, mut warm) = (size(90, 1000), None);
        let (mut failures, mut wrong) = (BTreeMap::<Fault, u32>::new(), Vec::new());
        for seed in 0..seeds {
            let plan = Plan::new(seed);
            match std::panic::catch_unwind(|| plan.run()) {
                Ok(failed) => *failures.entry(plan.fault).or_default() += u32::from(failed),
                Err(_) => {
                    eprintln!("that was seed {seed}: {plan:?}");
                    wrong.push(seed);
                }
            }
            if seed == seeds / 5 {
                warm = Some(Footprint::now());
            }
        }
        println!("{seeds} seeds, and the failures that were diagnosed: {failures:?}");
        assert_eq!(wrong, [0; 0], "these seeds went wrong");
        assert!(failures[&RefusedCall] >= seeds / 18, "too few calls were refused");
        let (warm, end) = (warm.unwrap(), Footprint::now());
        end.assert_no_leak(warm, 0);
        end.assert_no_more_resident(warm);
    });
}
