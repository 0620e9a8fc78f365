//! Every kind of operation, mixed, on communicators that live through all of them.

use std::sync::Mutex;

use aicpu::{Algorithm, Communicator, Mc2, Options, Result, Soc, TransferOptions};
use fastrand::Rng;

use super::{Footprint, in_own_process, size};
use crate::collectives::Case;
use crate::mc2::paced_exchange;
use crate::messages::{PROTOCOLS, exchange, send_checked};
use crate::rig::{Machine, Rig, cluster, machine};

const RANKS: u32 = 8;

fn count(random: &mut Rng) -> usize {
    let most = match random.u32(..20_000) {
        0 => 100_000,
        1..200 => 2000,
        _ => 24,
    };
    random.usize(..most)
}

fn message(random: &mut Rng) -> (u32, u32, usize) {
    let from = random.u32(..RANKS);
    (from, (from + random.u32(1..RANKS)) % RANKS, 8 * count(random))
}

/// Runs a number of random operations, with the collectives queued back to back. Every rank's
/// `random` must be in the same state.
fn round(comm: &Communicator, random: &mut Rng, operations: u32) -> Result {
    let (stream, mut checks) = (comm.device().stream()?, Vec::new());
    for _ in 0..operations {
        let count = count(random);
        match random.u8(..100) {
            0..70 => checks.push(Case::random(random, count).queue(comm, &stream)?),
            70..91 => {
                let (from, to, len) = message(random);
                let protocol = random.choice(PROTOCOLS).unwrap();
                send_checked(comm, (from, to), len, TransferOptions::default().protocol(protocol))?;
            }
            91..97 => {
                let messages = Vec::from_iter((0..random.u8(1..12)).map(|_| message(random)));
                exchange(comm, &messages, random.bool())?;
            }
            97..99 => {
                let (mc2, case) = (Mc2::coarse(comm, 1)?, Case::random(random, count));
                mc2.commit(&comm.device().stream()?)?;
                mc2.around(&stream, |_| case.queue(comm, &stream).map(|check| checks.push(check)))?;
                mc2.finish()?;
            }
            _ => {
                let (repeats, step) = (random.usize(1..3), 1 << random.u8(..4));
                let mc2 = Mc2::fine(comm, repeats as u32, step as u32)?;
                paced_exchange(comm, &mc2, (repeats, step), |from, to| (from + to) % 3 * count)?;
            }
        }
    }
    stream.synchronize()?;
    checks.into_iter().try_for_each(|check| check())
}

/// Runs one of the soak's four parts, with a communicator for each algorithm in each mode. Returns
/// the footprints after the warm-up, which is the first fifth, and at the end.
fn soak(machine: Machine, checked: bool, seed: u64) -> [Footprint; 2] {
    // Short queues fill up often, and all their pages are resident early.
    let rig = Rig::new(Machine { depth: Some(64), ..machine }.config().check(checked));
    let operations = size(500, 250_000);
    let algorithms = Algorithm::ALL.iter().copied().map(Some).chain([None]);
    let kinds = algorithms.flat_map(|algorithm| [(algorithm, false), (algorithm, true)]);
    let sizes = [1000, 4096, 5001, 16 << 10, 777].into_iter().cycle();
    let comms = Vec::from_iter(kinds.zip(sizes).map(|((algorithm, offload), staging)| {
        let options = Options::default().offload(offload).staging_bytes(staging);
        rig.create(&algorithm.into_iter().fold(options, Options::algorithm))
    }));
    let footprints = Mutex::new(Vec::new());
    rig.run(&Options::default(), |all| {
        let (mut random, stream) = (Rng::with_seed(seed), all.device().stream()?);
        for mut left in [operations / 5, operations - operations / 5] {
            while left > 0 {
                let comm = &random.choice(&comms).unwrap()[all.rank() as usize];
                let operations = random.u32(1..=left.min(40));
                round(comm, &mut random, operations)?;
                left -= operations;
            }
            all.barrier(&stream).and(stream.synchronize())?;
            if all.rank() == 0 {
                footprints.lock().unwrap().push(Footprint::now());
            }
            all.barrier(&stream).and(stream.synchronize())?;
        }
        Ok(())
    })
    .unwrap();
    println!("{operations} operations, {} entries", rig.npu().statistics().sqes);
    let [warm, end]: [Footprint; 2] = footprints.into_inner().unwrap().try_into().unwrap();
    // The virtual NPU starts a thread for a device when its kernel first has to wait.
    end.assert_no_leak(warm, RANKS.into());
    [warm, end]
}

#[test]
fn mixed_operations_give_no_wrong_byte_and_no_growth() {
    in_own_process(|| {
        let machines = [machine(Soc::A3, RANKS), machine(Soc::A5, RANKS), cluster(Soc::A3, "2x4")];
        let mut first = None;
        for (seed, machine) in (0..).zip(machines) {
            let [warm, end] = soak(machine, false, seed);
            end.assert_no_more_resident(warm);
            let Footprint { threads, descriptors, .. } = Footprint::now();
            assert_eq!((threads, descriptors), *first.get_or_insert((threads, descriptors)));
        }
    });
}

/// Resident memory is not checked here. The checker has a record for each piece of a buffer, so a
/// large operation through a tiny staging buffer takes hundreds of MiB, whose pages glibc then
/// keeps.
#[test]
fn mixed_operations_under_the_checker_give_no_finding_and_no_leak() {
    in_own_process(|| {
        soak(machine(Soc::A2, RANKS), true, 3);
    });
}
