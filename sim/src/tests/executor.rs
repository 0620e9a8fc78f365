//! Fuzzes the executor with several queues at once, full of entries that no kernel would write.

use std::time::Duration;

use aicpu_runtime::Soc;
use aicpu_runtime::calls::{Calls, DeviceId, Side};
use aicpu_shared::completion::ErrorType;
use aicpu_shared::sqe::{Sqe, kind};
use fastrand::Rng;

use super::cases::fuzz;
use super::entries::{Names, damage};
use crate::engine::QueueKey;
use crate::exec::executor::advance;
use crate::hw::{Actor, Claim, Event, Machine, Op, mapped_address, register_address};
use crate::{Config, Schedule, Usage, VirtualNpu};

const BYTES: u64 = 200;
const SECRET: [u8; BYTES as usize] = [0x5A; _];
const DEVICE: DeviceId = DeviceId(0);

/// Creates what device 0's entries can name: its own memory and notifies, a peer's, another
/// server's, and a freed allocation.
fn create_targets(runtime: &dyn Calls, random: &mut Rng) -> Names {
    let mut names = Names { addresses: Vec::new(), notifies: Vec::new() };
    for device in [0, 0, 0, 1, 3].map(DeviceId) {
        let peer = runtime.open_device(device).unwrap().physical_id;
        let memory = runtime.allocate(device, BYTES).unwrap();
        let small =
            Vec::from_iter((0..BYTES).map(|at| if at % 8 == 0 { random.u8(..3) } else { 0 }));
        runtime.upload(device, memory, &small).unwrap();
        if device.0 == 1 {
            if runtime.master_id(DEVICE, peer) == Ok(peer.0) {
                runtime.set_peer_access(DEVICE, peer, true).unwrap();
            }
            runtime.map_for_peer(device, memory, BYTES, DEVICE).unwrap();
        }
        let notify = runtime.create_notify(device, Side::Device).unwrap();
        let (id, owner) = (runtime.notify_id(device, notify).unwrap(), device.0 as usize);
        let register = if owner == 3 { mapped_address } else { register_address };
        names.notifies.push(id);
        names
            .addresses
            .extend([memory; 16].into_iter().take(16 >> owner).chain([register(0, owner, id)]));
    }
    let freed = runtime.allocate(DEVICE, BYTES).unwrap();
    runtime.free(DEVICE, freed).unwrap();
    names.addresses.push(freed);
    names.notifies.extend(runtime.create_count_notify(DEVICE).map(|(_, id)| id));
    names
}

#[test]
fn fuzz_the_executor() {
    let wanted = [("drained", 10), ("failed", 10), ("malformed", 5), ("program", 3)];
    fuzz((1000, 1), &wanted, |random| {
        let soc = random.choice([Soc::A2, Soc::A3, Soc::A5]).unwrap();
        let config = Config::cluster(soc, &"3+1".parse().unwrap()).queue_depth(8);
        let config = config.schedule(Schedule::Seeded(random.u64(..))).check(random.bool());
        let npu = VirtualNpu::new(config.trace(true)).unwrap();
        let (runtime, clock) = (&*npu.0, npu.0.clock());
        let participant = clock.enrol();
        clock.enter(participant);

        // No entry may reach the host's memory, or that of a device which is not a peer.
        let (mut names, non_peer) = (create_targets(runtime, random), DeviceId(2));
        let on_host = std::hint::black_box(Box::new(SECRET));
        let hidden = runtime.open_device(non_peer).and(runtime.allocate(non_peer, BYTES)).unwrap();
        runtime.upload(non_peer, hidden, &SECRET).unwrap();
        names.addresses.extend([hidden, on_host.as_ptr() as u64]);

        let queues = [(); 3].map(|()| runtime.create_stream(DEVICE, Side::Device).unwrap());
        let queues = queues.map(|stream| QueueKey::from(slotmap::KeyData::from_ffi(stream.0)));
        let mut machine = runtime.machine();
        for &id in &names.notifies {
            let slot = machine.devices[0].notifies.get_mut(id);
            slot.into_iter().for_each(|slot| slot.claim = Claim::Checked);
        }
        let written = queues.map(|key| {
            let id = machine.queues[key].ids().stream;
            let entries = Vec::from_iter((0..random.u8(1..4)).map(|_| {
                let (_, mut sqe) = names.entry(random, soc.generation(), id);
                if random.u8(..5) == 0 {
                    damage(&mut sqe, random);
                }
                sqe
            }));
            entries.iter().for_each(|&sqe| submit(&mut machine, key, sqe));
            let tasks = entries.len() as u32;
            machine.emit(Event::Submitted { actor: Actor::Host(0), queue: key, tasks });
            entries
        });
        queues.iter().for_each(|&key| advance(&mut machine, key));
        drop(machine);
        // This outlasts all but the longest timeouts that an entry can have.
        clock.park(1, Some(Duration::from_secs(100_000)));

        let outcomes =
            [0, 1, 2].map(|at| outcome(&mut runtime.machine(), queues[at], &written[at]));
        let mut found = [0; BYTES as usize];
        runtime.download(non_peer, hidden, &mut found).unwrap();
        assert_eq!([found, *std::hint::black_box(on_host)], [SECRET; 2]);
        npu.write_trace(std::io::sink(), &[]).unwrap();
        runtime.end();
        clock.leave(participant);
        assert_eq!(npu.usage(), Usage::default());
        outcomes[0]
    });
}

/// Writes an entry and moves the tail, as a kernel's store and doorbell do.
fn submit(machine: &mut Machine, key: QueueKey, sqe: Sqe) {
    let ring = machine.ring(key).unwrap();
    ring.pages.set_entry(ring.tail, sqe);
    ring.tail = (ring.tail + 1) % ring.depth;
}

/// Checks that a queue has drained, failed once or is waiting, and passed no malformed entry.
fn outcome(machine: &mut Machine, key: QueueKey, written: &[Sqe]) -> &'static str {
    let generation = machine.config.soc.generation();
    let is_usual = |sqe: &Sqe| sqe.decode(generation).is_ok_and(|read| read.unusual_byte.is_none());
    let current = machine.queues[key].active.as_ref().map(|task| &task.op);
    let waits = matches!(current, Some(Op::Wait(..) | Op::Count(..) | Op::Program(_)));
    let ring = machine.ring(key).unwrap();
    let left = (ring.tail + ring.depth - ring.head) % ring.depth;
    // A failed last entry leaves its queue looking empty.
    let left = left.max(ring.completions.len() as u32);
    let (done, left) = written.split_at(written.len() - left as usize);
    assert!(done.iter().all(is_usual), "{done:x?}");
    let outcome = match (left.first(), &ring.completions[..]) {
        (None, []) => "drained",
        (Some(_), []) if waits => "waits",
        (Some(head), [failure]) if failure.id == head.id() => {
            let malformed = failure.error_type == ErrorType::BAD_SQE.bits();
            assert!(malformed || is_usual(head), "{head:x?}");
            if malformed { "malformed" } else { "failed" }
        }
        other => panic!("the queue has stopped at {other:x?}"),
    };
    if done.iter().any(|sqe| sqe.kind() == kind::CONDITION) { "program" } else { outcome }
}
