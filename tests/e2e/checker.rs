//! The checker must find each planted fault on every run, and notice every wait that is removed.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use aicpu::runtime::{DeviceId, Side, StreamTask};
use aicpu::sim::{Finding, FindingKind};
use aicpu::sqe::Task;
use aicpu::{
    Algorithm, Communicator, LinkType, Mc2, Options, Protocol, Result, Soc, Timeout,
    TransferOptions,
};
use script_kernel::Do;

use crate::collectives::{Case, KINDS, Kind};
use crate::rig::{Machine, Rig, Step, calls, machine, rewrite_entries, scaled, script};

/// Runs a script and returns the checker's findings. The first must be of the same kind under every
/// schedule.
fn findings_in(steps: &[Step]) -> Vec<Finding> {
    let run = |seed| {
        let rig = Machine { seed, ..machine(Soc::A3, 1) }.direct();
        let outcome = aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            let buffers = [
                device.upload(&[1; 4])?,
                device.upload(&[1; 4])?,
                device.upload(&[1; 4])?,
                device.alloc(4)?,
            ];
            script(comm, &buffers.each_ref(), steps).launch(&stream)?;
            device.sleep(Duration::from_millis(5));
            stream.synchronize()
        });
        // A merged record may also cause a hang, which is then reported as well.
        assert!(outcome.is_ok() || rig.npu().findings()[0].kind == FindingKind::MergedRecord);
        rig.into_npu().findings()
    };
    let first = run(None);
    for seed in 0..8 {
        assert_eq!(
            run(Some(seed)).first().map(|finding| finding.kind),
            first.first().map(|finding| finding.kind)
        );
    }
    first
}

const FORK: [Step; 2] = [(Do::Record, 0, 1, 0), (Do::Wait, 1, 0, 0)];
const JOIN: [Step; 2] = [(Do::Record, 1, 0, 1), (Do::Wait, 0, 1, 0)];

#[test]
fn unordered_accesses_are_both_named_even_though_the_bytes_come_out_right() {
    for (main, helper) in [
        ((Do::Copy, 0, 0, 1), (Do::Copy, 1, 0, 2)),
        ((Do::Copy, 0, 0, 1), (Do::Copy, 1, 2, 0)),
        ((Do::Copy, 0, 2, 0), (Do::Copy, 1, 0, 1)),
    ] {
        assert_eq!(findings_in(&[&[main], &FORK[..], &[helper], &JOIN].concat()), []);
        let found = findings_in(&[&FORK[..], &[main, helper], &JOIN].concat());
        assert_eq!((found.len(), found[0].kind), (1, FindingKind::Race));
        for party in ["task 3 of rank 0 main", "task 2 of rank 0 helper 1"] {
            assert!(found[0].message.contains(party), "{}", found[0]);
        }
    }
    assert_eq!(
        findings_in(&[&FORK[..], &[(Do::Copy, 0, 0, 2), (Do::Copy, 1, 1, 2)], &JOIN].concat()),
        [],
        "two reads do not conflict"
    );
}

#[test]
fn an_aicpu_read_races_with_a_queue_that_it_has_not_joined() {
    assert_eq!(findings_in(&[(Do::Copy, 0, 0, 1), (Do::JoinAndLog, 0, 0, 0)]), []);
    assert_eq!(
        findings_in(&[(Do::Copy, 0, 0, 1), (Do::JoinAndLog, 1, 0, 0)])[0].kind,
        FindingKind::Race
    );
}

#[test]
fn a_record_that_could_merge_is_found_even_when_it_does_not() {
    let spaced_out = [&FORK[..], &[(Do::Copy, 0, 0, 1); 30], &FORK, &JOIN].concat();
    assert_eq!(findings_in(&spaced_out)[0].kind, FindingKind::MergedRecord);
    assert_eq!(findings_in(&[FORK, JOIN, FORK, JOIN].concat()), []);
}

#[test]
fn a_notify_left_set_and_an_unwritten_read_are_found() {
    assert_eq!(findings_in(&[(Do::Record, 0, 1, 1)])[0].kind, FindingKind::NotifyLeftSet);
    assert_eq!(findings_in(&[(Do::Copy, 0, 0, 3)])[0].kind, FindingKind::UnwrittenRead);
    assert_eq!(findings_in(&[(Do::Reduce, 0, 3, 0)])[0].kind, FindingKind::UnwrittenRead);
}

#[test]
fn the_host_must_wait_before_it_reads_and_a_task_must_not_use_freed_memory() {
    let rig = machine(Soc::A3, 1).direct();
    rig.each_rank(|comm| {
        let (source, destination, stream) = (
            comm.device().upload(&[1; 4])?,
            comm.device().upload(&[1; 4])?,
            comm.device().stream()?,
        );
        stream.copy(&destination, &source)?;
        comm.device().sleep(Duration::from_secs(1));
        destination.to_vec()?;
        stream.synchronize()?;

        // Safe code cannot free too early, so this goes to the runtime itself.
        let (runtime, device, stale) = (calls(&rig.runtime), DeviceId(0), source.address());
        drop(source);
        let raw = runtime.create_stream(device, Side::Host).unwrap();
        runtime
            .enqueue(
                device,
                raw,
                StreamTask::Copy {
                    destination: destination.address(),
                    source: stale,
                    bytes: 4,
                    reduce: None,
                },
            )
            .unwrap();
        assert!(
            runtime.synchronize(device, raw, None).is_err()
                && runtime.destroy_stream(device, raw).is_ok()
        );
        Ok(())
    });
    assert_eq!(
        Vec::from_iter(rig.into_npu().findings().iter().map(|finding| finding.kind)),
        [FindingKind::Race, FindingKind::UseAfterFree]
    );
}

type Body = Box<dyn Fn(&Communicator) -> Result + Sync>;

/// Runs `body` with wait number `dropped` of device 1 removed. Returns how many waits that device
/// has, and the kinds of the findings.
fn mutant(
    machine: Machine,
    options: &Options,
    body: &Body,
    dropped: usize,
) -> (usize, HashSet<FindingKind>) {
    let (rig, waits) = (Rig::new(machine.config()), Arc::new(AtomicUsize::new(0)));
    let seen = waits.clone();
    rewrite_entries(rig.npu(), move |device, sqe| {
        let task = sqe.decode(machine.soc.generation()).unwrap().task;
        let is_wait =
            device == 1 && matches!(task, Task::NotifyWait { .. } | Task::CondWait { .. });
        (!is_wait || seen.fetch_add(1, Ordering::Relaxed) != dropped).then_some(sqe)
    });
    let outcome = rig.run(&options.clone().timeout(Timeout::seconds(1)), body);
    let findings = rig.into_npu().findings();
    assert!(
        outcome.is_ok() || !findings.is_empty(),
        "wait {dropped}: a hang that the checker did not foresee"
    );
    (waits.load(Ordering::Relaxed), findings.into_iter().map(|finding| finding.kind).collect())
}

fn operators() -> Vec<(String, LinkType, Options, Body)> {
    let small = || Options::default().staging_bytes(192);
    let mut all: Vec<(String, LinkType, Options, Body)> = Vec::new();
    for (link, protocol) in [LinkType::Hccs, LinkType::Pcie].into_iter().flat_map(|link| {
        [Protocol::OpBase, Protocol::Pipelined, Protocol::Offload].map(|protocol| (link, protocol))
    }) {
        let options = TransferOptions::default().protocol(protocol);
        let relay = move |comm: &Communicator| {
            let (data, stream) = (comm.device().upload(&[0; 100])?, comm.device().stream()?);
            (comm.rank() > 0)
                .then(|| comm.recv_with(&data, comm.rank() - 1, options, &stream))
                .transpose()?;
            (comm.rank() < 2)
                .then(|| comm.send_with(&data, comm.rank() + 1, options, &stream))
                .transpose()?;
            stream.synchronize().and(data.write(&[1; 100]))
        };
        all.push((format!("{protocol:?} over {link:?}"), link, small(), Box::new(relay)));
    }
    for batch in [false, true] {
        let ring = move |comm: &Communicator| {
            let (own, other, stream) = (
                comm.device().upload(&[0; 100])?,
                comm.device().alloc::<i32>(100)?,
                comm.device().stream()?,
            );
            let mut group = if batch { comm.batch() } else { comm.group() };
            stream.copy(&other, &own)?;
            group
                .send(&own, (comm.rank() + 1) % 3)
                .and(group.recv(&other, (comm.rank() + 2) % 3))
                .and(group.launch(&stream))?;
            stream.synchronize().and(other.to_vec().map(drop))
        };
        all.push((format!("group, batch: {batch}"), LinkType::Hccs, small(), Box::new(ring)));
    }
    let paced = |comm: &Communicator| {
        let (device, mc2, stream, compute) = (
            comm.device(),
            Mc2::fine(comm, 1, 1)?,
            comm.device().stream()?,
            comm.device().stream()?,
        );
        let (source, input) = (device.upload(&[0; 1])?, device.upload(&[0; 3])?);
        mc2.all_to_all(&input, &device.alloc(3)?, &stream)?;
        for to in (0..3).map(|step| (comm.rank() as usize + step) % 3) {
            compute.copy(&input.slice(to..=to)?, &source).and(mc2.commit(&compute))?;
        }
        stream.synchronize().and(compute.synchronize())
    };
    all.push(("MC2".into(), LinkType::Hccs, small(), Box::new(paced)));
    let algorithms =
        |kind| if kind == Kind::AllReduce { Algorithm::ALL } else { &Algorithm::ALL[..1] };
    let cases = KINDS.into_iter().flat_map(|kind| {
        algorithms(kind).iter().map(move |&algorithm| (kind, algorithm, 20, small()))
    });
    for (kind, algorithm, count, options) in
        cases.chain([(Kind::ReduceScatter, Algorithm::OneShot, 140_000, Options::default())])
    {
        let run = move |comm: &Communicator| {
            let stream = comm.device().stream()?;
            let buffers = Case::new(kind, count).queue(comm, &stream)?;
            stream.synchronize().map(|()| drop(buffers))
        };
        all.push((
            format!("{kind:?} {algorithm} of {count}"),
            LinkType::Hccs,
            options.algorithm(algorithm),
            Box::new(run),
        ));
    }
    all
}

#[test]
fn every_dropped_wait_is_reported_and_intact_operators_are_clean() {
    let (mut mutants, mut with_memory_fault) = (0, 0);
    let operators = operators();
    for (name, link, options, body) in
        operators.iter().take(scaled(operators.len() as u32) as usize)
    {
        let machine = Machine { link: Some(*link), seed: Some(5), ..machine(Soc::A3, 3) };
        let (waits, unmutated) = mutant(machine, options, body, usize::MAX);
        assert!(waits > 0 && unmutated.is_empty(), "{name}: {waits} waits, {unmutated:?}");
        for dropped in 0..waits {
            let (_, found) = mutant(machine, options, body, dropped);
            assert!(!found.is_empty(), "{name}: dropping wait {dropped} of {waits} went unnoticed");
            mutants += 1;
            with_memory_fault += usize::from(
                [FindingKind::Race, FindingKind::UnwrittenRead, FindingKind::UseAfterFree]
                    .iter()
                    .any(|kind| found.contains(kind)),
            );
        }
    }
    // Removing a wait always leaves its notify in a wrong state. Only this count shows that the
    // checker tracks memory accesses too.
    println!("{mutants} mutants, {with_memory_fault} of them with a fault in memory");
    assert!(with_memory_fault * 2 > mutants, "{with_memory_fault} of {mutants}");
}
