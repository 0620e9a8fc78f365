//! Channels with more than their first four notifies.

use aicpu::{Communicator, Options, Result, Soc};
use script_kernel::Do;

use crate::rig::{SOCS, cluster, diagnosis, machine, pattern, script};

/// Ranks 0 and 1 swap some data, behind a handshake on the last two of `notifies` notifies.
pub fn swap_with(comm: &Communicator, notifies: u32) -> Result {
    let (device, stream, peer) = (comm.device(), comm.device().stream()?, 1 - comm.rank());
    let own = device.upload(&pattern(comm.rank() + notifies, 10))?;
    let (to, last, received) = (peer.into(), u64::from(notifies) - 1, device.alloc(10)?);
    let steps = [
        (Do::RecordPeer, 0, to, last - 1),
        (Do::WaitPeer, 0, to, last - 1),
        (Do::Write, 0, to, 0),
        (Do::RecordPeer, 0, to, last),
        (Do::WaitPeer, 0, to, last),
        (Do::Unstage, 0, 1, 0),
    ];
    script(comm, &[&own, &received], &steps).channel_notifies(notifies).launch(&stream)?;
    stream.synchronize()?;
    assert_eq!(received.to_vec()?, pattern(peer + notifies, 10));
    Ok(())
}

on_both_backends! {
    fn a_channel_grows_to_64_notifies_and_keeps_them_through_a_resume(backend) {
        for machine in SOCS.map(|soc| machine(soc, 2)).into_iter().chain([cluster(Soc::A3, "1+1")]) {
            machine.on(backend).each_rank(|comm| {
                [2, 5, 64, 9].into_iter().try_for_each(|notifies| swap_with(comm, notifies))?;
                comm.suspend();
                comm.resume()?;
                swap_with(comm, 64)?;
                let too_many = script(comm, &[], &[]).channel_notifies(65);
                assert_error!(too_many.launch(&comm.device().stream()?), "at most 64 notifies, not 65");
                Ok(())
            });
        }
    }
}

#[test]
fn a_diagnosis_knows_the_added_notifies() {
    for (step, words) in [
        ((Do::WaitPeer, 0, 1, 8), "notify 8 was asked of a thread or channel that has 8"),
        ((Do::WaitPeer, 0, 1, 7), "records notify index 6"),
    ] {
        let rig = machine(Soc::A3, 2).direct();
        let result = aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
            let stray = [(Do::RecordPeer, 0, 0, 6), (Do::WaitPeer, 0, 0, 5)];
            let steps = if comm.rank() == 0 { &[step][..] } else { &stray };
            let stream = comm.device().stream()?;
            script(comm, &[], steps).channel_notifies(8).launch(&stream)?;
            stream.synchronize()
        });
        let message = diagnosis(result).to_string();
        assert!(message.contains(words), "{message}");
        // The record that nothing waits for is a finding too.
        rig.into_npu();
    }
}
