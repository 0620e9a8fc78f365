//! Calls just past the limits on ranks and sizes. A single feature's limits are tested with that
//! feature.

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Blocks, Communicator, Mc2, Options, ReduceOp, Soc, TransferOptions};

use crate::messages::send_checked;
use crate::rig::{Rig, machine, script};

#[test]
fn more_ranks_than_a_collective_takes_can_still_send_and_split() {
    assert_error!(VirtualNpu::new(Config::new(Soc::A3, 1025)), "1 to 1024 devices, not 1025");
    let rig = Rig::new(Config::new(Soc::A3, 257));
    for ranks in [1025, u32::MAX] {
        assert_error!(
            Communicator::create(
                &rig.runtime,
                ranks,
                &aicpu::standard_kernel(),
                &Options::default()
            ),
            "the limit is 1024"
        );
    }
    rig.run(&Options::default(), |comm| {
        let stream = comm.device().stream()?;
        assert_error!(comm.barrier(&stream), "at most 256 ranks, not 257");
        send_checked(comm, (0, 256), 10, TransferOptions::default())?;
        match comm.rank() {
            0 | 256 => comm.split(&[0, 256])?.barrier(&stream).and(stream.synchronize()),
            _ => Ok(()),
        }
    })
    .unwrap();
}

#[test]
fn huge_sizes_and_counts_are_refused_before_any_entry() {
    let (rig, usual) = (machine(Soc::A3, 2).direct(), Options::default());
    for options in [usual.clone().staging_bytes(u64::MAX), usual.clone().task_cache_bytes(u64::MAX)]
    {
        let created = Communicator::create(&rig.runtime, 2, &aicpu::standard_kernel(), &options);
        assert_error!(created, "18446744073709551615 bytes were asked for");
    }
    let ranks = rig.create_scripted(&usual);
    let (comm, device) = (&ranks[0], ranks[0].device());
    assert_error!(device.alloc::<u8>((64 << 30) + 1), "68719476737 bytes were asked for");
    assert_error!(device.alloc::<u64>(usize::MAX / 8 + 1), "do not fit in memory");

    let (stream, huge) = (device.stream().unwrap(), device.alloc::<u8>(1 << 35).unwrap());
    let limit = "34359738368 elements, and the limit is 34359738367";
    assert_error!(comm.send(&huge, 1, &stream), limit);
    assert_error!(comm.group().recv(&huge, 1), limit);
    assert_error!(comm.all_reduce(&huge, &huge, ReduceOp::Sum, &stream), limit);

    let [input, output] = [(); 2].map(|()| device.alloc::<u64>(4).unwrap());
    for count in [usize::MAX, 1 << 63, 1 << 61] {
        let blocks = Blocks::packed([count; 2]);
        assert_error!(
            comm.all_to_all_v(&input, &blocks, &output, &blocks, &stream),
            "leaves its 4"
        );
        assert_error!(comm.all_to_all_vc(&input, &[count; 4], &output, &stream), "leaves its 4");
    }
    assert_error!(Mc2::fine(comm, 1 << 31, 1), "65535 turns");
    assert_error!(script(comm, &[], &[]).scratch(u64::MAX).launch(&stream), "were asked for");
    assert_error!(script(comm, &[], &[]).words(0..8192).launch(&stream), "limit of 65536");
    assert_error!(script(comm, &[], &[]).helpers(usize::MAX).launch(&stream), "helper");
    assert_eq!(rig.npu().statistics().sqes, 0);
}
