//! Interactions between processes, in orders that a real job meets only by chance.

use std::time::Duration;

use aicpu_runtime::Soc;
use aicpu_runtime::calls::{Calls, DeviceId, Importer, Pointee, Side, StreamTask};

use crate::{Config, FindingKind, VirtualNpu};

#[test]
fn the_end_of_a_process_wakes_its_call_that_waits_for_a_stopped_stream() {
    let npu = VirtualNpu::new(Config::new(Soc::A3, 1)).unwrap();
    let (process, device) = (npu.0.add_process(None), DeviceId(0));
    process.open_device(device).unwrap();
    let stream = process.create_stream(device, Side::Host).unwrap();
    let notify = process.create_notify(device, Side::Host).unwrap();
    process.stop_stream(device, stream).unwrap();
    process.enqueue(device, stream, StreamTask::Record(notify)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| process.synchronize(device, stream, Some(Duration::from_secs(60))));
        let waiting = || {
            std::thread::yield_now();
            let key = slotmap::KeyData::from_ffi(stream.0).into();
            npu.0.machine().host_stream(key)?.waiters.first().copied()
        };
        let waiter = std::iter::repeat_with(waiting).flatten().next().unwrap();
        process.end();
        assert!(!npu.0.machine().engine.is_blocked(waiter));
    });
}

#[test]
fn memory_may_be_freed_once_its_importer_has_waited_and_closed_it() {
    let findings = |closes: bool| {
        let npu = VirtualNpu::new(Config::new(Soc::A2, 2).check(true)).unwrap();
        let [owner, user] = [(); 2].map(|()| npu.0.add_process(None));
        let (near, far) = (DeviceId(0), DeviceId(1));
        let peer = owner.open_device(far).unwrap().physical_id;
        let target = owner.allocate(far, 4).unwrap();
        let export = owner.export_memory(far, target, 4).unwrap();
        let importer = Importer { process: user.id, pod_device: None };
        owner.allow_memory(far, &export.key, importer).unwrap();
        // The copy has a thread of its own, because one thread would order the two devices' hosts.
        let copy = || {
            user.open_device(near)?;
            user.set_peer_access(near, peer, true)?;
            let destination = user.import_memory(near, &export.key)? + export.offset;
            let (source, stream) = (user.allocate(near, 4)?, user.create_stream(near, Side::Host)?);
            user.upload(near, source, &[0; 4])?;
            user.enqueue(
                near,
                stream,
                StreamTask::Copy { destination, source, bytes: 4, reduce: None },
            )?;
            user.synchronize(near, stream, None)?;
            if closes { user.close_memory(near, &export.key) } else { Ok(()) }
        };
        std::thread::scope(|scope| scope.spawn(copy).join()).unwrap().unwrap();
        owner.free(far, target).unwrap();
        Vec::from_iter(npu.findings().iter().map(|finding| finding.kind))
    };
    assert_eq!([true, false].map(findings), [vec![], vec![FindingKind::UseAfterFree]]);
}

#[test]
fn more_memory_can_be_imported_than_a_process_has_addresses_for() {
    const BYTES: u64 = 1 << 30;
    // Together the imports are over 128 TiB.
    let (owners, users) = (0..400, 400..800);
    let npu = VirtualNpu::new(Config::new(Soc::A3, users.end)).unwrap();
    let process = &*npu.0;
    (0..users.end).for_each(|device| _ = process.open_device(DeviceId(device)).unwrap());
    let exports = Vec::from_iter(owners.map(DeviceId).map(|device| {
        let address = process.allocate(device, BYTES).unwrap();
        (
            process.physical_id(device).unwrap(),
            process.export_memory(device, address, BYTES).unwrap(),
        )
    }));
    let owner_at = |user, address| match process.pointee(user, address).unwrap() {
        Some(Pointee::Allocation { owner, .. }) => Some(owner),
        _ => None,
    };
    let mut last = 0;
    for user in users.clone().map(DeviceId) {
        // A device gains nothing from the imports of others.
        assert_eq!(owner_at(user, last), None);
        for (owner, export) in &exports {
            last = process.import_memory(user, &export.key).unwrap();
            assert_eq!(owner_at(user, last), Some(*owner));
        }
    }
    let (user, (owner, export)) = (DeviceId(users.end - 1), exports.last().unwrap());
    assert_eq!(owner_at(user, last), Some(*owner));
    users.for_each(|_| process.close_memory(user, &export.key).unwrap());
    assert_eq!(owner_at(user, last), None);
}
