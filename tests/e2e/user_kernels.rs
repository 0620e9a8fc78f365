//! What `entry!` and `Communicator::call` do for a kernel's author.

use aicpu::{
    Arguments, CauseKind, Communicator, DataType, Diagnosis, Options, Result, Soc, Timeout,
};
use script_kernel::typed::{Accumulate, Compose, Echo, NeverFinishes, Overrun, Panic};

use crate::rig::{Rig, SOCS, diagnosis, machine, pattern};

const SOURCE: &str = include_str!("../fixtures/kernel/src/typed.rs");

fn failure(rig: &Rig, body: impl Fn(&Communicator) -> Result + Sync) -> Diagnosis {
    let options = Options::default().timeout(Timeout::Never);
    diagnosis(aicpu::run_ranks(rig.create_scripted(&options), body))
}

fn run(comm: &Communicator, args: impl Arguments) -> Result {
    let stream = comm.device().stream()?;
    comm.call(args).helpers(1).launch(&stream).and(stream.synchronize())
}

on_both_backends! {
    fn every_kind_of_field_arrives(backend) {
        machine(Soc::A3, 1).on(backend).each_rank(|comm| {
            let device = comm.device();
            let (output, a, b) = (device.alloc::<u64>(6)?, device.alloc::<i16>(3)?, device.alloc::<i16>(7)?);
            let args = Echo { small: -2, output: output.arg(), ratio: 2.5, flags: [false, true], data_type: DataType::Bf16, wide: -0.1, others: [a.arg(), b.arg()] };
            let stream = device.stream()?;
            comm.call(args).buffer(&b).launch(&stream).and(stream.synchronize())?;
            assert_eq!(output.to_vec()?, [u64::MAX - 1, 10, 2, 2, (-0.1_f64).to_bits(), 37]);
            Ok(())
        });
    }

    fn a_kernel_calls_the_built_in_operators(backend) {
        for soc in SOCS {
            let rig = machine(soc, 3).on(backend);
            let results = aicpu::run_ranks(rig.create_scripted(&Options::default().staging_bytes(256)), |comm| {
                let (device, rank, stream) = (comm.device(), comm.rank(), comm.device().stream()?);
                let (own, all) = (device.upload(&pattern(rank, 100))?, device.alloc(300)?);
                let call = comm.call(Compose { own: own.arg(), all: all.arg() });
                call.peers((0..3).filter(|&peer| peer != rank)).messages((rank < 2).then(|| 1 - rank)).launch(&stream)?;
                stream.synchronize().and_then(|()| all.to_vec())
            });
            let tripled = [0, 0, 2].into_iter().flat_map(|rank| pattern(rank, 100)).map(|value| value.wrapping_mul(3));
            assert_eq!(results.unwrap(), vec![Vec::from_iter(tripled); 3]);
        }
    }

    fn a_panic_is_reported_with_its_line_and_the_device_stays_usable(backend) {
        let rig = machine(Soc::A5, 2).on(backend);
        let long = format!(": long{}", "x".repeat(252));
        for (how, line_has, ending) in [
            (0, "\"{}\", PanicsWhenShown", "(Panic): "),
            (1, "{:x<1000}", long.as_str()),
            (2, "while recording", ": while recording"),
            (3, "while stalled", ": while stalled"),
            (7, "buffers[index]", "the len is 2 but the index is 7"),
        ] {
            let cause = failure(&rig, |comm| {
                let (to, from) = (comm.device().upload(&[1])?, comm.device().upload(&[2])?);
                if comm.rank() == 0 {
                    let stream = comm.device().stream()?;
                    return comm.recv(&to, 1, &stream).and(stream.synchronize());
                }
                let outcome = run(comm, Panic { how, buffers: [to.arg(), from.arg()] });
                // Only a kernel that was stalled on a full queue has submitted its entries.
                assert!(how == 3 || to.to_vec()? == [1]);
                outcome
            })
            .cause;
            let line = 1 + SOURCE.lines().position(|line| line.contains(line_has)).unwrap();
            let location = format!("kernel/src/typed.rs:{line}");
            assert!(cause.message.contains(&location) && cause.message.ends_with(ending), "{}", cause.message);
            assert_eq!((cause.kind, cause.ranks, cause.location), (CauseKind::Panic, vec![1], Some(location)));
        }
        // This is more launches than the kernel has launch slots, so a leaked slot would show.
        for _ in 0..40 {
            let report = failure(&rig, |comm| {
                let data = comm.device().upload(&[1])?;
                run(comm, Panic { how: 2 + 5 * comm.rank() as usize, buffers: [data.arg(); 2] })
            });
            assert_eq!(report.cause.kind, CauseKind::Panic);
        }
        rig.each_rank(|comm| comm.barrier(&comm.device().stream()?));
    }
}

#[test]
fn requested_resources_are_created_once_and_scratch_memory_persists() {
    let rig = machine(Soc::A3, 1).direct();
    rig.each_rank(|comm| {
        let stream = comm.device().stream()?;
        let add = |values: &[i32]| {
            let data = comm.device().upload(values)?;
            let call = comm.call(Accumulate { data: data.arg(), notify: 39 });
            call.helpers(1).notifies(40).scratch(4 * values.len() as u64).launch(&stream)?;
            stream.synchronize().and_then(|()| data.to_vec())
        };
        assert_eq!(add(&[1, 2])?, [1, 2]);
        let usage = rig.npu().usage();
        assert_eq!((add(&[10, 20])?, add(&[100])?), (vec![11, 22], vec![111]));
        assert_eq!(rig.npu().usage(), usage);
        assert_eq!(add(&[5, 6, 7])?, [5, 6, 7]);
        Ok(())
    });
}

#[test]
fn a_kernel_that_forgets_to_finish_a_turn_does_not_hang_the_compute_side() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (mc2, stream) = (aicpu::Mc2::coarse(comm, 1)?, comm.device().stream()?);
        comm.call(NeverFinishes { mc2: mc2.arg() }).launch(&stream)?;
        assert_error!(mc2.finish(), "without finishing turn 1");
        Ok(())
    });
}

#[test]
fn a_slice_cannot_exceed_its_buffer() {
    let rig = machine(Soc::A3, 1).direct();
    for (start, end) in [(0, 5), (5, 5), (3, 2), (1 << 62, (1 << 62) + 1), (0, 1 << 62)] {
        let report = failure(&rig, |comm| {
            let data = comm.device().upload(&[0; 100])?.slice(..4)?;
            run(comm, Overrun { data: data.arg(), start, end })
        });
        assert!(report.cause.message.contains("leave a slice of 16 bytes"), "{report}");
    }
    assert_eq!(rig.npu().statistics().sqes, 0);
}

/// `Overrun` as other versions of its source might declare it, all of the same size.
macro_rules! other_versions {
    ($($module:ident { $element:ty, $($field:ident: $type:ty),* })*) => {$(
        mod $module {
            aicpu_kernel::entry! {
                struct Overrun<'a> { data: aicpu_kernel::Buffer<'a, $element>, $($field: $type),* } => nothing
            }

            fn nothing(_: &aicpu_kernel::Launch, _: &Overrun) -> aicpu_kernel::Result {
                Ok(())
            }

            pub fn run(comm: &aicpu::Communicator) -> aicpu::Result {
                let data = comm.device().upload(&[0; 4])?;
                super::run(comm, Overrun { data: data.arg(), $($field: 1),* })
            }
        }
    )*};
}
other_versions! {
    same { i32, start: u64, end: u64 }
    swapped { i32, end: u64, start: u64 }
    retyped { i32, start: u64, end: i64 }
    other_elements { u32, start: u64, end: u64 }
}

#[test]
fn arguments_from_another_source_are_refused_before_any_entry() {
    let rig = machine(Soc::A3, 1).direct();
    for run in [swapped::run, retyped::run, other_elements::run] {
        let report = failure(&rig, run);
        assert!(report.cause.message.contains("built from different sources"), "{report}");
    }
    assert_eq!(rig.npu().statistics().sqes, 0);
    rig.each_rank(same::run);
}
