//! Compute tasks: host code in the place of an AI core's kernel.

use std::time::Duration;

use aicpu::sim::{Config, FindingKind, Schedule};
use aicpu::{Core, Device, Error, Options, Result, Soc};

use crate::rig::{Rig, machine};

const MICRO: Duration = Duration::from_micros(1);

#[test]
fn tasks_run_in_stream_order_and_take_their_modelled_time() {
    let rig = Rig::new(machine(Soc::A3, 1).config().schedule(Schedule::Lockstep));
    rig.each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        // It is larger than one call to the virtual NPU.
        let (data, start) = (device.upload(&vec![1_u64; 200_000])?, device.now());
        for digit in 2..=4 {
            let data = data.clone();
            stream.compute("append", move |core| {
                let appended = Vec::from_iter(core.read(&data)?.iter().map(|it| 10 * it + digit));
                core.spend(100 * MICRO)?;
                core.write(&data, &appended)
            })?;
        }
        stream.synchronize()?;
        assert_eq!(device.now() - start, 300 * MICRO);
        assert!(data.to_vec()?.iter().all(|&value| value == 1234));
        Ok(())
    });
}

/// One stream's task writes a value that another's reads, with or without a flag between them.
fn hand_over(rig: &Rig, uses_flag: bool) -> Result<i32> {
    let device = Device::open(&rig.runtime, 0)?;
    let (value, flag, seen) = (device.upload(&[0])?, device.upload(&[0_u32])?, device.alloc(1)?);
    let (producer, consumer) = (device.stream()?, device.stream()?);
    let (own_value, own_flag, own_seen) = (value.clone(), flag.clone(), seen.clone());
    consumer.compute("consume", move |core| {
        core.wait(&own_flag, 0, |flag| flag == 1 || !uses_flag)?;
        core.write(&own_seen, &core.read(&own_value)?)
    })?;
    producer.compute("produce", move |core| {
        core.spend(MICRO)?;
        core.write(&value, &[42])?;
        if uses_flag { core.store(&flag, 0, 1) } else { Ok(()) }
    })?;
    producer.synchronize().and(consumer.synchronize())?;
    Ok(seen.to_vec()?[0])
}

#[test]
fn a_flag_orders_two_tasks_and_the_checker_finds_a_missing_one() {
    assert_eq!(hand_over(&machine(Soc::A3, 1).direct(), true).unwrap(), 42);
    let rig = machine(Soc::A3, 1).direct();
    hand_over(&rig, false).unwrap();
    let race = rig.into_npu().findings().remove(0);
    assert_eq!(race.kind, FindingKind::Race);
    assert!(race.message.contains("(at produce)") && race.message.contains("(at consume)"));
}

#[test]
fn a_task_that_fails_panics_or_loads_for_ever_fails_the_streams_wait() {
    let rig = machine(Soc::A3, 1).direct();
    let device = Device::open(&rig.runtime, 0).unwrap();
    let (stream, flag) = (device.stream().unwrap(), device.upload(&[0_u8]).unwrap());
    let run = |code: Box<dyn FnOnce(&Core) -> Result + Send>| {
        stream.compute("faulty", code).and_then(|()| stream.synchronize())
    };
    assert_error!(
        run(Box::new(|_| Err(Error::Invalid("no luck".into())))),
        "\"faulty\"",
        "no luck"
    );
    assert_error!(run(Box::new(|_| panic!("on purpose"))), "\"faulty\" panicked");
    let spin = move |core: &Core| loop {
        core.load(&flag, 0)?;
    };
    assert_error!(run(Box::new(spin)), "wait for the word");
    run(Box::new(|_| Ok(()))).unwrap();
}

#[test]
fn the_summary_and_the_trace_show_how_much_communication_was_hidden() {
    let rig = Rig::new(Config::new(Soc::A3, 2).schedule(Schedule::Lockstep).trace(true));
    rig.run(&Options::default(), |comm| {
        let (device, stream, side) =
            (comm.device(), comm.device().stream()?, comm.device().stream()?);
        let data = device.upload(&vec![0_u8; 4 << 20])?;
        comm.barrier(&stream).and(stream.synchronize())?;
        if comm.rank() == 0 {
            comm.send(&data, 1, &stream)?;
            side.compute("work", |core| core.spend(100 * MICRO))?;
        } else {
            comm.recv(&data, 0, &stream)?;
        }
        stream.synchronize().and(side.synchronize())
    })
    .unwrap();
    let mut trace = Vec::new();
    rig.npu().write_trace(&mut trace, &[]).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&trace).unwrap();
    let span = |name: &str| {
        let mut events = trace["traceEvents"].as_array().unwrap().iter();
        let event = events.rfind(|event| event["name"] == name && event["pid"] == 0).unwrap();
        let [start, duration] = ["ts", "dur"].map(|field| event[field].as_f64().unwrap());
        start..start + duration
    };
    // The transfer starts during the computation, and outlasts it.
    let (computing, transfer) = (span("computing"), span("copy"));
    let [overlap] = &rig.npu().summary().overlap[..] else { panic!("only one device computes") };
    assert_eq!((overlap.device, overlap.compute_us), (0, 100.0));
    assert!((overlap.communication_us - (transfer.end - transfer.start)).abs() < 1e-3);
    assert!((overlap.hidden_us - (computing.end - transfer.start)).abs() < 1e-3);
    assert!(overlap.hidden_us > 50.0 && overlap.communication_us > 200.0, "{overlap:?}");
    assert_eq!(trace["otherData"]["overlap"][0]["hidden_us"], overlap.hidden_us);
}
