//! Symbolic runs, which prove results without moving any data.

use aicpu::sim::{Formula, VirtualNpu, WrongRange};
use aicpu::sqe::{Sqe, Task};
use aicpu::{Algorithm, Buffer, Communicator, Element, Options, ReduceOp, Result, Soc};
use example_kernel::ring_all_gather::RingAllGather;
use proptest::prelude::*;
use script_kernel::Do;

use crate::rig::{Machine, Rig, cluster, machine, pattern, rewrite_entries, script, seeded};

fn input<T: Element>(npu: &VirtualNpu, comm: &Communicator, len: usize) -> Result<Buffer<T>> {
    comm.device().alloc(len).inspect(|buffer| npu.symbolic_input(comm.rank(), buffer))
}

fn all_reduce<T: Element>(
    rig: &Rig,
    options: &Options,
    len: usize,
    op: ReduceOp,
) -> Vec<std::result::Result<(), WrongRange>> {
    let npu = rig.npu();
    let proofs = rig.run(options, |comm| {
        let (output, stream) = (comm.device().alloc::<T>(len)?, comm.device().stream()?);
        comm.all_reduce(&input(npu, comm, len)?, &output, op, &stream).and(stream.synchronize())?;
        assert_error!(output.slice(..1)?.to_vec(), "symbolic");
        Ok(npu.prove(&output, &Formula::reduce(op, (0..comm.ranks()).map(|rank| (rank, 0)))))
    });
    proofs.unwrap()
}

#[test]
fn every_algorithm_is_proved_on_the_engine_and_on_the_aicpu() {
    for &algorithm in Algorithm::ALL {
        let (rig, options) =
            (cluster(Soc::A3, "2x3").direct(), Options::default().algorithm(algorithm));
        assert_eq!(all_reduce::<f32>(&rig, &options, 1 << 30, ReduceOp::Sum), vec![Ok(()); 6]);
        let options = options.staging_bytes(1000);
        assert_eq!(all_reduce::<u64>(&rig, &options, 101, ReduceOp::Prod), vec![Ok(()); 6]);
    }
}

#[test]
fn a_dropped_reduction_is_named_by_its_range_and_its_missing_input() {
    let rig = machine(Soc::A3, 4).direct();
    let mut dropped = false;
    rewrite_entries(rig.npu(), move |device, sqe: Sqe| {
        let reduces = matches!(
            sqe.decode(Soc::A3.generation()).unwrap().task,
            Task::Sdma { reduce: Some(_), .. }
        );
        (device != 2 || !reduces || std::mem::replace(&mut dropped, true)).then_some(sqe)
    });
    let proofs = all_reduce::<i32>(
        &rig,
        &Options::default().algorithm(Algorithm::TwoShot),
        400,
        ReduceOp::Sum,
    );
    assert_eq!(
        proofs[1].clone().unwrap_err().to_string(),
        "elements 200..300 should be the i32 sum of inputs 0 to 3 from element 200, but are the i32 sum of inputs 0 to 1 from element 200"
    );
}

#[test]
fn a_users_kernel_is_proved_or_refuted() {
    let rig = machine(Soc::A5, 3).direct();
    let (npu, options) = (rig.npu(), Options::default().staging_bytes(64));
    let ranks =
        Communicator::create(&rig.runtime, 3, &fixtures::example_kernel(), &options).unwrap();
    aicpu::run_ranks(ranks, |comm| -> Result {
        let (own, output, stream) =
            (input(npu, comm, 50)?, comm.device().alloc(160)?, comm.device().stream()?);
        let call = comm.call(RingAllGather { input: own.arg(), output: output.arg() });
        call.peers((0..3).filter(|&peer| peer != comm.rank()))
            .launch(&stream)
            .and(stream.synchronize())?;
        let prove = |range, formula| npu.prove(&output.slice(range).unwrap(), &formula);
        assert_eq!(
            [0, 1, 2].map(|rank| prove(50 * rank..50 * rank + 50, Formula::copy(rank as u32, 0))),
            [Ok(()), Ok(()), Ok(())]
        );
        assert_error!(
            prove(50..100, Formula::copy(1, 1)),
            "elements 0..50 should be input 1 from element 1, but are input 1 from element 0"
        );
        assert_error!(prove(100..160, Formula::copy(2, 0)), "elements 50..60", "made of no input");
        Ok(())
    })
    .unwrap();
}

#[test]
fn nothing_is_proved_once_a_kernel_has_read_symbolic_bytes() {
    let rig = machine(Soc::A3, 1).direct();
    rig.each_rank(|comm| {
        let (data, stream) = (input(rig.npu(), comm, 4)?, comm.device().stream()?);
        assert_eq!(rig.npu().prove(&data, &Formula::copy(0, 0)), Ok(()));
        script(comm, &[&data], &[(Do::JoinAndLog, 0, 0, 0)])
            .launch(&stream)
            .and(stream.synchronize())?;
        assert_error!(rig.npu().prove(&data, &Formula::copy(0, 0)), "may have acted on junk");
        Ok(())
    });
}

proptest! {
    #![proptest_config(seeded(100))]
    /// Compares overlapping copies and sums with a model that lists the terms of each element.
    #[test]
    fn the_tracker_agrees_with_a_model_of_each_element(moves in prop::collection::vec((any::<bool>(), 0_usize..20, 0_usize..20, 1_usize..20, any::<bool>()), 1..10)) {
        let rig = Machine { seed: Some(0), ..machine(Soc::A3, 1) }.direct();
        rig.each_rank(|comm| {
            let (data, stream) = (comm.device().upload(&pattern(0, 80))?, comm.device().stream()?);
            rig.npu().symbolic_input(0, &data);
            let mut model = Vec::from_iter((0..80).map(|element| vec![(0, element)]));
            for &(adds, to, from, len, upwards) in &moves {
                let (to, from) = if upwards { (to + 40, from) } else { (to, from + 40) };
                let step = (if adds { Do::Reduce } else { Do::Copy }, 0, 0, 1);
                script(comm, &[&data.slice(to..to + len)?, &data.slice(from..from + len)?], &[step]).launch(&stream)?;
                for offset in 0..len {
                    let kept = if adds { model[to + offset].clone() } else { Vec::new() };
                    model[to + offset] = [kept, model[from + offset].clone()].concat();
                }
            }
            stream.synchronize()?;
            for (place, terms) in model.into_iter().enumerate() {
                let prove = |terms: Vec<_>| rig.npu().prove(&data.slice(place..=place).unwrap(), &Formula::reduce(ReduceOp::Sum, terms));
                assert_eq!((prove(terms.clone()), prove([&terms[..], &terms[..1]].concat()).is_ok()), (Ok(()), false));
            }
            Ok(())
        });
    }
}
