//! A user's kernel: primitives, batching, the task cache and logs.

use aicpu::{CauseKind, Error, Kernel, Options, Soc, TransferOptions};
use script_kernel::{Do, Script};

use crate::messages::send_checked;
use crate::rig::{Machine, Rig, SOCS, diagnosis, machine, pattern, script, words};

const ACK: u64 = 0;
const DATA: u64 = 1;

on_both_backends! {
    fn writes_reads_and_their_reducing_forms_reach_the_peer(backend) {
        for soc in SOCS {
            machine(soc, 2).on(backend).each_rank(|comm| {
                let (device, stream) = (comm.device(), comm.device().stream()?);
                let buffers = [device.upload(&[1, 2])?, device.upload(&[10, 20])?, device.alloc(2)?, device.alloc(2)?];
                let steps: &[_] = match comm.rank() {
                    0 => &[
                        (Do::WriteNotify, 0, 1, 1), (Do::WaitPeer, 0, 1, ACK), (Do::Read, 0, 1, 2),
                        (Do::Write, 0, 1, 0), (Do::ReadReduce, 0, 1, 2), (Do::Copy, 0, 3, 2), (Do::WriteReduceNotify, 0, 1, 2),
                    ],
                    _ => &[(Do::WaitPeer, 0, 0, DATA), (Do::Unstage, 0, 2, 0), (Do::RecordPeer, 0, 0, ACK), (Do::WaitPeer, 0, 0, DATA), (Do::Unstage, 0, 3, 0)],
                };
                script(comm, &buffers.each_ref(), steps).launch(&stream).and(comm.barrier(&stream)).and(stream.synchronize())?;
                assert_eq!([buffers[2].to_vec()?, buffers[3].to_vec()?], [[[11, 22], [11, 22]], [[10, 20], [12, 24]]][comm.rank() as usize]);
                Ok(())
            });
        }
    }

    fn a_full_queue_first_submits_the_record_that_it_waits_for(backend) {
        for (soc, eager) in SOCS.into_iter().flat_map(|soc| [(soc, false), (soc, true)]) {
            Machine { depth: Some(8), ..machine(soc, 1) }.on(backend).each_rank(|comm| {
                let (total, one, stream) = (comm.device().upload(&[0])?, comm.device().upload(&[1])?, comm.device().stream()?);
                let mut steps = Vec::from_iter(eager.then_some((Do::Eager, 0, 0, 0)));
                steps.extend([(Do::Record, 1, 0, 0), (Do::Wait, 0, 0, 0)]);
                steps.extend([(Do::Reduce, 0, 0, 1); 100]);
                script(comm, &[&total, &one], &steps).launch(&stream).and(stream.synchronize())?;
                assert_eq!(total.to_vec()?, [100]);
                Ok(())
            });
        }
    }

    fn count_notifies_release_and_join_many_threads(backend) {
        machine(Soc::A5, 1).on(backend).each_rank(|comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            let buffers = [device.upload(&[5])?, device.alloc(1)?, device.alloc(1)?, device.alloc(1)?];
            let helper = |number: u64| [(Do::CountWaitBits, number, 0, number), (Do::Copy, number, 1 + number, 1), (Do::CountOr, number, 1, number)];
            let main = [(Do::Copy, 0, 1, 0), (Do::CountStore, 0, 0, 3), (Do::CountWaitEqual, 0, 1, 3), (Do::Reduce, 0, 2, 3)];
            let call = comm.call(Script { first_word: 2, cached: 0 }).helpers(2).count_notify(&device.count_notify()?).count_notify(&device.count_notify()?);
            buffers.iter().fold(call.words(words(&[&helper(1)[..], &helper(2), &main].concat())), |call, buffer| call.buffer(buffer)).launch(&stream)?;
            stream.synchronize()?;
            assert_eq!(buffers[2].to_vec()?, [10]);
            Ok(())
        });
        machine(Soc::A3, 1).on(backend).each_rank(|comm| {
            assert!(matches!(comm.device().count_notify(), Err(Error::Unsupported(_))));
            Ok(())
        });
    }

    fn the_task_cache_replays_with_new_buffer_addresses(backend) {
        for soc in SOCS {
            machine(soc, 2).on(backend).each_rank(|comm| {
                let (device, stream, peer) = (comm.device(), comm.device().stream()?, u64::from(1 - comm.rank()));
                let swap = [(Do::RecordPeer, 0, peer, ACK), (Do::WaitPeer, 0, peer, ACK), (Do::WriteNotify, 0, peer, 0), (Do::WaitPeer, 0, peer, DATA), (Do::Unstage, 0, 1, 0)];
                let mut outputs = Vec::new();
                for round in 0..3 {
                    outputs.push(device.alloc::<i32>(50)?);
                    // Later launches have no steps, so only a replay can do the work.
                    let call = comm.call(Script { first_word: 0, cached: 1 }).peers([peer as u32]).words(words(if round == 0 { &swap } else { &[] }));
                    call.buffer(&device.upload(&pattern(2 * round + comm.rank(), 50))?).buffer(&outputs[round as usize]).launch(&stream)?;
                }
                stream.synchronize()?;
                (0..).zip(&outputs).try_for_each(|(round, output)| output.to_vec().map(|got| assert_eq!(got, pattern(2 * round + peer as u32, 50))))
            });
        }
    }

    fn logs_reach_the_host_decoded_wherever_the_kernel_was_loaded(backend) {
        machine(Soc::A3, 4).on(backend).each_rank(|comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            assert_eq!(comm.take_logs()[0].message, format!("rank {} of 4 is ready", comm.rank()));
            let buffers = [device.alloc(1)?, device.upload(&[-40 - comm.rank() as i32])?];
            script(comm, &buffers.each_ref(), &[(Do::Copy, 0, 0, 1), (Do::JoinAndLog, 0, 0, 0)]).launch(&stream).and(stream.synchronize())?;
            let last = comm.take_logs().pop().unwrap();
            assert_eq!((last.level, last.message), ("warn", format!("buffer 0 starts with First {{ value: -4{} }}", comm.rank())));

            script(comm, &buffers.each_ref(), &[(Do::JoinAndLog, 0, 0, 0); 100]).launch(&stream).and(stream.synchronize())?;
            let flood = comm.take_logs();
            assert_eq!((flood[0].message.as_str(), flood.len()), ("37 earlier lines were lost", 64));
            Ok(())
        });
    }

    fn a_kernels_own_fault_reaches_the_caller(backend) {
        let rig = machine(Soc::A5, 1).on(backend);
        let outcome = aicpu::run_ranks(rig.create_scripted(&Options::default().timeout(aicpu::Timeout::Never)), |comm| {
            let stream = comm.device().stream()?;
            script(comm, &[], &[(Do::Fail, 0, 17, 0)]).launch(&stream).and(stream.synchronize())
        });
        let cause = diagnosis(outcome).cause;
        assert_eq!((cause.kind, cause.ranks), (CauseKind::Kernel, vec![0]));
        assert!(cause.message.contains("operation 1 (Script)") && cause.message.contains("code 17"), "{}", cause.message);
    }
}

#[test]
fn the_traced_kernel_writes_the_same_entries() {
    let entries = |kernel: Kernel| {
        let rig = Rig::new(Machine { seed: Some(1), ..machine(Soc::A3, 2) }.config().trace(true));
        let ranks = aicpu::Communicator::create(
            &rig.runtime,
            2,
            &kernel,
            &Options::default().staging_bytes(64),
        )
        .unwrap();
        aicpu::run_ranks(ranks, |comm| send_checked(comm, (0, 1), 100, TransferOptions::default()))
            .unwrap();
        // Only where memory was mapped differs between two machines.
        let in_page = |mut sqe: aicpu::sqe::Sqe| {
            sqe.sdma_addresses_mut().into_iter().flatten().for_each(|address| *address %= 4096);
            sqe
        };
        Vec::from_iter(rig.npu().executed().into_iter().map(|entry| in_page(entry.sqe)))
    };
    let standard = entries(aicpu::standard_kernel());
    assert_eq!(standard.len(), 2 * (3 * 7 + 2));
    assert_eq!(standard, entries(aicpu::traced_kernel()));
}

#[test]
fn bad_kernels_and_launches_are_refused_on_the_host() {
    assert_error!(unloaded_kernel("text", b"not a library"), "not a shared library");
    assert_error!(
        unloaded_kernel("../escape", aicpu::standard_kernel().bytes()),
        "letters, digits"
    );

    let rig = machine(Soc::A3, 1).direct();
    let (plain, scripted) =
        (rig.create(&Options::default()), rig.create_scripted(&Options::default()));
    let stream = plain[0].device().stream().unwrap();
    assert_error!(script(&plain[0], &[], &[]).launch(&stream), "no entry point aicpu_op_Script");
    assert_error!(script(&scripted[0], &[], &[]).notifies(65).launch(&stream), "the limit is 64");
    assert_error!(script(&scripted[0], &[], &[]).words(0..9000).launch(&stream), "limit of 65536");
    assert_error!(script(&scripted[0], &[], &[]).helpers(64).launch(&stream), "63 helper threads");
}

#[allow(unsafe_code)]
fn unloaded_kernel(name: &str, library: &[u8]) -> aicpu::Result<Kernel> {
    // SAFETY: no test loads it.
    unsafe { Kernel::from_bytes(name, library.to_vec()) }
}
