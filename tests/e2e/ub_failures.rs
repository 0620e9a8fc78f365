//! What goes wrong over UB comes back as UB's errors do, and the diagnosis reads the jetty.

use std::time::Duration;

use aicpu::{CauseKind, Communicator, Diagnosis, Options, Timeout};
use aicpu_shared::sqe::UbDoorbell;
use aicpu_shared::wqe::{Flags, Request, Verb, Wqe};
use script_kernel::Do;
use script_kernel::ub::WriteAndReadBack;

use crate::diagnosis::{all_reduce, assert_cause, failure, no_timeout};
use crate::rig::{Machine, diagnosis, rewrite_entries, script};
use crate::ub::{over_ub, run_scripts, with_short_rings};

/// The diagnosis after `spoil` has changed the one write of rank 0.
#[allow(unsafe_code)]
fn after_spoiling(spoil: impl Fn(Wqe) -> Wqe + Send + 'static) -> Diagnosis {
    let rig = over_ub(2).direct();
    // SAFETY: no test aims a WQE at a kernel's own memory.
    unsafe { rig.npu().rewrite_wqes(move |_, wqe| spoil(wqe)) };
    let steps = [&[(Do::WriteNotify, 0, 1, 0)][..], &[(Do::WaitPeer, 0, 0, 1)]];
    let ranks = rig.create_scripted(&no_timeout());
    diagnosis(aicpu::run_ranks(ranks, |comm| run_scripts(comm, &[vec![1; 4]], steps)))
}

#[test]
fn a_wrong_wqe_fails_its_doorbell_with_ubs_status() {
    type Change = fn(&mut Request);
    let changes: [(Change, &str); 7] = [
        (|request| request.remote.token_value ^= 1, "the peer refused a token"),
        (|request| request.remote.token_id += 500, "UB status 3"),
        (|request| request.remote.address += 1 << 30, "UB status 3"),
        (|request| request.peer.tpn += 1, "UB status 2"),
        (|request| request.flags -= Flags::COMPLETION, "UB status 2"),
        (
            |request| {
                if let Verb::Write { local, .. } = &mut request.verb {
                    local.len = 8 << 20;
                }
            },
            "UB status 2",
        ),
        (
            |request| {
                if let Verb::Write { notify: Some((place, _)), .. } = &mut request.verb {
                    place.token_id = request.remote.token_id;
                }
            },
            "UB status 3",
        ),
    ];
    for (change, expected) in changes {
        let report = after_spoiling(move |wqe| {
            let mut request = wqe.decode().unwrap().request;
            change(&mut request);
            request.encode().unwrap()
        });
        assert_cause(&report, CauseKind::Task, &[0]);
        assert!(report.cause.message.contains(expected), "{report}");
        assert!(report.cause.message.contains("ub_write_notify"), "{report}");
    }
}

#[test]
fn u3_an_unknown_opcode_and_dirty_padding_are_refused() {
    for (block, word, bits, status) in [(0, 0, 0x70 << 40, "UB status 1"), (1, 7, 1, "UB status 2")]
    {
        let report = after_spoiling(move |mut wqe| {
            wqe.0[block].0[word] |= bits;
            wqe
        });
        assert!(report.cause.message.contains(status), "{report}");
    }
}

#[test]
fn a_doorbell_that_overruns_the_ring_is_a_local_error() {
    let rig = with_short_rings().direct();
    rewrite_entries(rig.npu(), |_, sqe| {
        Some(UbDoorbell::of(&sqe).map_or(sqe, |rung| {
            let mut changed = sqe;
            changed.0[2] = rung.at(rung.pi() + 64).0;
            changed
        }))
    });
    let report = diagnosis(rig.run(&no_timeout(), all_reduce));
    assert!(report.cause.message.contains("UB status 2"), "{report}");
}

#[test]
fn a_call_after_jetties_could_not_be_installed_installs_them() {
    // The launches that set a rank up are refused one after the other.
    let has_failed = |launches| {
        let rig = over_ub(2).direct();
        let ranks = rig.create_scripted(&Options::default());
        let streams = [0, 1].map(|rank| ranks[rank].device().stream().unwrap());
        let record = || script(&ranks[0], &[], &[(Do::RecordPeer, 0, 1, 0)]).launch(&streams[0]);
        rig.npu().refuse_call("aclrtLaunchKernelWithConfig", launches);
        let has_failed = record().is_err();
        if has_failed && ranks[0].status().is_ok() {
            record().unwrap();
            script(&ranks[1], &[], &[(Do::WaitPeer, 0, 0, 0)]).launch(&streams[1]).unwrap();
            streams.iter().for_each(|stream| stream.synchronize().unwrap());
            return true;
        }
        drop((streams, ranks));
        drop(rig.into_npu());
        false
    };
    assert_eq!((0..5).map(has_failed).collect::<Vec<_>>(), [true, true, true, true, false]);
}

#[test]
fn a_cut_link_is_named_with_the_wqe_that_got_no_answer() {
    for cut_after_us in [0, 150] {
        let rig = Machine { seed: Some(1), ..over_ub(3) }.direct();
        let report = failure(&rig, &no_timeout(), |comm| {
            let (data, stream) =
                (comm.device().upload(&vec![0_u8; 16 << 20])?, comm.device().stream()?);
            comm.broadcast(&data, 0, &stream)?;
            if comm.rank() == 0 {
                comm.device().sleep(Duration::from_micros(cut_after_us));
                rig.npu().break_link(0, 2);
            }
            comm.barrier(&stream).and(stream.synchronize())
        });
        assert_cause(&report, CauseKind::Link, &[0, 2]);
        assert!(report.cause.message.contains("did not acknowledge (UB status 5)"), "{report}");
    }
}

#[test]
fn u1_a_jetty_that_stays_full_times_out_and_the_wait_before_it_is_named() {
    let options = no_timeout().queue_timeout(Timeout::seconds(7));
    let report = failure(&with_short_rings().direct(), &options, |comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        if comm.rank() == 1 {
            script(comm, &[], &[]).launch(&stream).and(stream.synchronize())?;
            device.sleep(Duration::from_secs(3600));
            return Ok(());
        }
        let (data, list) = (device.upload(&[0])?, device.upload(&[0_u64, 0, 4].repeat(200))?);
        let (data, copy, list) = (data.arg(), data.arg(), list.arg());
        let args = WriteAndReadBack { data, copy, list, has_fence: 1, waits_first: 1 };
        comm.call(args).peers([1]).launch(&stream).and(stream.synchronize())
    });
    assert_eq!(report.waits[0].timed_out_after, Some(7), "{report}");
    assert!(report.waits[0].awaits.ends_with("(ACK) from rank 1, with its jetty full"), "{report}");
}

#[test]
fn a_refused_step_of_the_set_up_is_named_and_leaves_nothing_behind() {
    let calls = "RaInit RaGetTpInfoListAsync RaCtxQpCreate RaCtxQpImport RaCtxTokenIdAlloc \
                 RaCtxLmemRegister RaCtxRmemImport rtGetDevResAddress";
    for (call, after) in calls.split(' ').flat_map(|call| [(call, 0), (call, 2)]) {
        let rig = over_ub(3).direct();
        rig.npu().refuse_call(call, after);
        let ranks =
            Communicator::create(&rig.runtime, 3, &aicpu::standard_kernel(), &Options::default());
        assert_error!(ranks.and_then(|ranks| aicpu::run_ranks(ranks, all_reduce)), call);
        assert_eq!(rig.into_npu().usage(), Default::default(), "after {call}");
    }
}
