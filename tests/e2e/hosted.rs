//! The hosted transport, on a communicator of our stand-in for HCCL.

use std::time::Duration;

use aicpu::{
    Communicator, Error, Options, Protocol, ReduceOp, Result, Soc, StagedAllToAll, Timeout,
    TransferOptions, Transport,
};

use crate::rig::{Machine, Rig, SOCS, cluster, machine, pattern};

fn hosted(rig: &Rig, options: &Options) -> Vec<Communicator> {
    let ranks = rig.runtime.device_count().unwrap();
    aicpu::create_hosted(&rig.runtime, ranks, &aicpu::standard_kernel(), options).unwrap()
}

/// HCCS, PCIe, UB, and RoCE, which can only write.
fn machines() -> impl Iterator<Item = Machine> {
    SOCS.into_iter().flat_map(|soc| [machine(soc, 4), cluster(soc, "2x2")])
}

/// Returns the bits of a sum that rounds, and what a ring of messages has brought.
fn sum_and_ring(comm: &Communicator) -> Result<(Vec<u32>, Vec<i32>)> {
    let (device, rank, stream) = (comm.device(), comm.rank(), comm.device().stream()?);
    let own = pattern(rank, 20_001);
    let sum = device.upload(&Vec::from_iter(own.iter().map(|&value| value as f32 / 7.0)))?;
    comm.all_reduce(&sum, &sum, ReduceOp::Sum, &stream)?;
    let (sent, received) = (device.upload(&own)?, device.alloc::<i32>(own.len())?);
    let mut group = comm.group();
    group.send(&sent, (rank + 1) % 4)?;
    group.recv(&received, (rank + 3) % 4)?;
    group.launch(&stream)?;
    stream.synchronize()?;
    Ok((sum.cast()?.to_vec()?, received.to_vec()?))
}

#[test]
fn both_transports_give_the_same_bytes_on_every_link() {
    for machine in machines() {
        let (options, rig) = (Options::default().staging_bytes(1 << 20), machine.direct());
        let ranks = hosted(&rig, &options);
        assert_eq!(ranks[0].transport(), Transport::Hosted);
        let results = aicpu::run_ranks(ranks, sum_and_ring).unwrap();
        for (rank, (_, received)) in (0..).zip(&results) {
            assert!(*received == pattern((rank + 3) % 4, 20_001), "{machine:?}");
        }
        assert!(results == machine.direct().run(&options, sum_and_ring).unwrap(), "{machine:?}");
    }
}

#[test]
fn what_it_cannot_do_is_refused_by_name_and_the_communicator_goes_on() {
    let rig = machine(Soc::A3, 2).direct();
    aicpu::run_ranks(hosted(&rig, &Options::default()), |comm| {
        let (data, stream) = (comm.device().upload(&[1, 2])?, comm.device().stream()?);
        let offload = TransferOptions::default().protocol(Protocol::Offload);
        assert_error!(
            comm.send_with(&data, 1 - comm.rank(), offload, &stream),
            "hosted",
            "offload"
        );
        assert_error!(comm.split(&[comm.rank()]), "hosted", "splitting");
        let result = comm.device().alloc(2)?;
        let staged = StagedAllToAll::new(comm, &stream).and_then(|mut it| it.run(&data, &result));
        assert_error!(staged, "hosted", "task loader");
        comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
        stream.synchronize()?;
        assert_eq!(data.to_vec()?, [2, 4]);
        Ok::<_, Error>(())
    })
    .unwrap();
}

#[test]
fn a_receive_that_no_peer_answers_fails_at_its_timeout() {
    let rig = machine(Soc::A3, 2).direct();
    let ranks = hosted(&rig, &Options::default().timeout(Timeout::after(Duration::from_secs(2))));
    let (device, _npu) = (ranks[0].device(), rig.into_npu());
    let (data, stream) = (device.alloc::<u8>(8).unwrap(), device.stream().unwrap());
    let result = ranks[0].recv(&data, 1, &stream).and_then(|()| stream.synchronize());
    assert!(matches!(result, Err(Error::Failed(_))), "{result:?}");
}
