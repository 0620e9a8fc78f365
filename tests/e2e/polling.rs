//! Kernels that wait for a word in device memory, and what the AICPU's own accesses cost.

use std::time::Duration;

use aicpu::sim::VirtualNpu;
use aicpu::{CauseKind, Figures, LinkType, Options, Result, Soc};
use script_kernel::polling::{
    AwaitFlag, BOUNDED_LOOP, Exchange, PLAIN_LOOP, POLL, POLL_THEN_WRITE, Work,
};

use crate::rig::{Machine, Rig, SOCS, diagnosis, machine};

/// Runs a kernel that waits for a flag, which the host writes after `delay` if there is one.
fn await_flag(rig: &Rig, how: u32, delay: Option<Duration>) -> Result<Vec<Vec<u32>>> {
    aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (flag, data) = (device.upload(&[0])?, device.upload(&[0])?);
        comm.call(AwaitFlag { flag: flag.arg(), data: data.arg(), how }).launch(&stream)?;
        if let Some(delay) = delay {
            device.sleep(delay);
            data.write(&[41]).and(flag.write(&[7]))?;
        }
        stream.synchronize().and_then(|()| data.to_vec())
    })
}

on_both_backends! {
    fn a_kernel_sees_the_flag_that_the_host_writes_and_the_data_before_it(backend) {
        for (how, millis) in [(POLL, 1), (POLL, 2000), (PLAIN_LOOP, 1), (PLAIN_LOOP, 2000), (BOUNDED_LOOP, 1)] {
            let rig = machine(Soc::A3, 1).on(backend);
            assert_eq!(await_flag(&rig, how, Some(Duration::from_millis(millis))).unwrap(), [[42]]);
        }
    }
}

#[test]
fn two_kernels_can_poll_for_each_others_writes() {
    for (soc, plain) in SOCS.into_iter().flat_map(|soc| [(soc, false), (soc, true)]) {
        // A seed could let the peer's write come before the first plain load, which is a race.
        let seeds = if plain { 0..0 } else { 0..4 };
        for seed in seeds.map(Some).chain([None]) {
            let rig = Machine { seed, link: Some(LinkType::Hccs), ..machine(soc, 2) }.direct();
            rig.each_rank(|comm| {
                let (peer, stream) = (1 - comm.rank(), comm.device().stream()?);
                let own = comm.device().upload(&[10 + comm.rank(), 1])?;
                comm.call(Exchange { own: own.arg(), plain }).peers([peer]).launch(&stream)?;
                stream.synchronize()?;
                assert_eq!(own.to_vec()?, [10 + peer, 1]);
                Ok(())
            });
        }
    }
}

#[test]
fn a_flag_that_never_comes_ends_every_kind_of_wait_with_an_error() {
    for (how, says) in [
        (POLL, "timed out, and last saw 0x0"),
        (PLAIN_LOOP, "on a device this loop would never end"),
        (BOUNDED_LOOP, "its own code 5"),
    ] {
        let report = diagnosis(await_flag(&machine(Soc::A3, 1).direct(), how, None)).to_string();
        assert!(report.contains(says) && !report.contains("newer"), "{report}");
    }
}

#[test]
fn a_timeout_says_when_memory_holds_a_newer_value_than_the_poll_saw() {
    let cause = diagnosis(await_flag(&machine(Soc::A3, 1).direct(), POLL_THEN_WRITE, None)).cause;
    assert_eq!(cause.kind, CauseKind::Timeout);
    assert!(cause.message.contains("newer value 0x7"), "{}", cause.message);
}

#[test]
fn an_abort_ends_a_kernel_that_is_waiting_for_a_flag() {
    for how in [POLL, PLAIN_LOOP] {
        // Dropping the rig checks that the kernel's memory was freed, so the kernel had left.
        let rig = machine(Soc::A3, 1).direct();
        let outcome = aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
            let (flag, stream) = (comm.device().upload(&[0])?, comm.device().stream()?);
            comm.call(AwaitFlag { flag: flag.arg(), data: flag.arg(), how }).launch(&stream)?;
            comm.device().sleep(Duration::from_millis(1));
            comm.abort("enough");
            assert!(comm.device().now() < Duration::from_secs(1));
            stream.synchronize()
        });
        assert_error!(outcome, "enough");
    }
}

/// Runs a kernel that copies `words`, joins that, and then works with the AICPU itself.
pub fn after_work(words: usize, loads: u64, computed: u64) -> VirtualNpu {
    let rig = Rig::new(machine(Soc::A3, 1).config().trace(true));
    rig.each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (to, from) = (device.alloc(words)?, device.upload(&vec![1; words])?);
        comm.call(Work { to: to.arg(), from: from.arg(), loads, computed }).launch(&stream)?;
        stream.synchronize()
    });
    rig.into_npu()
}

#[test]
fn loads_and_arithmetic_take_modelled_time() {
    let Figures { access_us, aicpu_gbps, .. } = Figures::new(Soc::A3, LinkType::Hccs);
    let micros = |loads, computed| {
        after_work(1000, loads, computed).statistics().model_time.as_secs_f64() * 1e6
    };
    let access = |bytes: f64| access_us + bytes / aicpu_gbps / 1e3;
    // A reduction reads two operands and writes one.
    for (loads, computed, expected) in
        [(1000, 0, 1000.0 * access(8.0)), (0, 1000, 3.0 * access(8000.0))]
    {
        let added = micros(loads, computed) - micros(0, 0);
        assert!((added - expected).abs() < 0.01, "{added} us, not {expected}");
    }
}
