//! Calls just past the limits on ranks and sizes. A single feature's limits are tested with that
//! feature.

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Blocks, Communicator, Mc2, Options, ReduceOp, Soc};

use crate::rig::{machine, script};

#[test]
fn a_machine_and_a_communicator_have_at_most_1024_ranks() {
    assert_error!(VirtualNpu::new(Config::new(Soc::A3, 1025)), "1 to 1024 devices, not 1025");
    let rig = machine(Soc::A3, 2).direct();
    for ranks in [1025, u32::MAX] {
        let kernel = aicpu::standard_kernel();
        let created = Communicator::create(&rig.runtime, ranks, &kernel, &Options::default());
        assert_error!(created, "the limit is 1024");
    }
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
