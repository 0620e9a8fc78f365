//! The MC2 server, with our own client. `tests/c/mc2` has an independent one, and the bad messages.

use std::time::Duration;

use aicpu::{
    Algorithm, Buffer, CauseKind, Collective, Communicator, Core, Mc2Client, Options, ReduceOp,
    Result, Soc, Timeout,
};

use crate::oracle;
use crate::rig::{Machine, SOCS, cluster, diagnosis, machine, pattern};

const REPEATS: u8 = 3;
const SERVED: [Collective; 4] =
    [Collective::AllReduce, Collective::AllGather, Collective::ReduceScatter, Collective::AllToAll];

/// Launches the server beside a compute task that has a client.
fn serve(
    comm: &Communicator,
    buffers: &[&Buffer<i32>],
    code: impl FnOnce(&Core, Mc2Client) -> Result + Send + 'static,
) -> Result {
    let (context, stream) = (comm.mc2_context(0)?, comm.device().stream()?);
    let server = buffers.iter().fold(comm.mc2_server(), |server, buffer| server.buffer(buffer));
    let code = move |core: &Core| code(core, Mc2Client::new(core, &context));
    server.beside(&stream, || stream.compute("client", code))?;
    stream.synchronize()
}

/// Runs one collective with `count` elements in each block of each repeat. The task writes a
/// repeat's input only just before its commit, and reads its output as soon as it has finished.
pub fn run_collective(comm: &Communicator, collective: Collective, count: usize) -> Result {
    let (rank, ranks, block) = (comm.rank() as usize, comm.ranks(), count * usize::from(REPEATS));
    let in_blocks = matches!(collective, Collective::ReduceScatter | Collective::AllToAll);
    let len = if in_blocks { block * ranks as usize } else { block };
    let inputs = Vec::from_iter((0..ranks).map(|rank| pattern(rank, len)));
    let own_block = |all: &Vec<i32>| all[rank * block..][..block].to_vec();
    let expected = match collective {
        Collective::AllReduce => oracle::reduce(&inputs, ReduceOp::Sum),
        Collective::AllGather => inputs.concat(),
        Collective::ReduceScatter => own_block(&oracle::reduce(&inputs, ReduceOp::Sum)),
        _ => inputs.iter().flat_map(own_block).collect(),
    };
    let junk = |len| comm.device().upload(&vec![-1; len]);
    let (input, output, own) = (junk(len)?, junk(expected.len())?, inputs[rank].clone());
    let parts =
        move |len, repeat| (repeat * count..len).step_by(block).map(move |at| at..at + count);
    serve(comm, &[&input.clone(), &output.clone()], move |core, mut client| {
        let handle = match collective {
            Collective::AllReduce => client.all_reduce(&input, &output, ReduceOp::Sum, REPEATS),
            Collective::AllGather => client.all_gather(&input, &output, REPEATS),
            Collective::ReduceScatter => {
                client.reduce_scatter(&input, &output, ReduceOp::Sum, REPEATS)
            }
            _ => client.all_to_all(&input, &output, REPEATS),
        }?;
        for repeat in 0..REPEATS.into() {
            core.spend(Duration::from_micros(30))?;
            parts(len, repeat)
                .try_for_each(|part| core.write(&input.slice(part.clone())?, &own[part]))?;
            client.commit(handle)?;
        }
        for repeat in 0..REPEATS.into() {
            client.wait(handle)?;
            for part in parts(expected.len(), repeat) {
                assert!(core.read(&output.slice(part.clone())?)? == expected[part], "{collective}");
            }
        }
        client.finalize()
    })
}

fn run_all(comm: &Communicator, counts: &[usize]) -> Result {
    let mut cases = counts.iter().flat_map(|&count| SERVED.map(|collective| (collective, count)));
    cases.try_for_each(|(collective, count)| run_collective(comm, collective, count))
}

#[test]
fn every_algorithm_follows_the_strides_launch_after_launch() {
    for (seed, &algorithm) in (0..).zip(Algorithm::ALL) {
        let rig = Machine { seed: Some(seed), ..cluster(SOCS[seed as usize % 3], "2x2") }.direct();
        let options = Options::default().algorithm(algorithm).staging_bytes(64 << 10);
        rig.run(&options, |comm| run_all(comm, &[1, 5003])).unwrap();
    }
}

#[test]
fn it_serves_a_single_rank_pcie_and_short_queues() {
    let short = Machine { depth: Some(16), ..machine(Soc::A3, 3) };
    for machine in [machine(Soc::A2, 1), machine(Soc::A5, 3), short] {
        machine.direct().run(&Options::default(), |comm| run_all(comm, &[777])).unwrap();
    }
}

fn hosted(
    machine: Machine,
    options: &Options,
    body: impl Fn(&Communicator) -> Result + Sync,
) -> Result {
    let rig = machine.direct();
    let ranks =
        aicpu::create_hosted(&rig.runtime, machine.ranks, &aicpu::standard_kernel(), options);
    aicpu::run_ranks(ranks?, body).map(drop)
}

#[test]
fn it_runs_on_the_hosted_transport() {
    for soc in [Soc::A2, Soc::A5] {
        hosted(cluster(soc, "2x2"), &Options::default(), |comm| run_all(comm, &[100])).unwrap();
    }
}

/// Every rank prepares two all-reduces, but rank 1 leaves the second repeat of the second uncommitted.
fn miss_a_commit(comm: &Communicator) -> Result {
    let (data, rank) = (comm.device().upload(&[1, 2])?, comm.rank());
    serve(comm, &[&data.clone()], move |_, mut client| {
        let first = client.all_reduce(&data, &data, ReduceOp::Sum, 1)?;
        let second = client.all_reduce(&data, &data, ReduceOp::Sum, 2)?;
        let commits = [first, second, second].into_iter().take(if rank == 1 { 2 } else { 3 });
        commits.into_iter().try_for_each(|handle| client.commit(handle))?;
        if rank == 1 { Ok(()) } else { client.finalize() }
    })
}

#[test]
fn a_missing_commit_is_named_with_its_rank_message_and_turn() {
    let cause =
        diagnosis(machine(Soc::A3, 3).direct().run(&Options::default(), miss_a_commit)).cause;
    assert_eq!((cause.kind, &cause.ranks[..]), (CauseKind::NoCommit, &[1][..]));
    assert!(cause.message.contains("turn 2 of MC2 message 1"), "{}", cause.message);

    let options = Options::default().timeout(Timeout::seconds(5));
    let ran = hosted(machine(Soc::A3, 2), &options, |comm| {
        let cause = diagnosis(miss_a_commit(comm)).cause;
        assert!(comm.rank() == 0 || cause.message.contains("turn 2 of MC2 message 1"), "{cause:?}");
        // HCCL notices rank 0's timeout, and stops its queues, before either rank leaves.
        comm.device().sleep(std::time::Duration::from_secs(60));
        Ok(())
    });
    ran.unwrap();
}

#[test]
fn a_client_that_posts_nothing_is_named_although_its_peer_waits_too() {
    let ran = machine(Soc::A5, 2).direct().run(&Options::default(), |comm| match comm.rank() {
        0 => run_collective(comm, Collective::AllReduce, 1),
        _ => serve(comm, &[], |_, _| Ok(())),
    });
    assert_error!(ran, "rank 1", "did not post MC2 message 0 within 1836 s");
}

#[test]
fn a_message_reaches_only_the_buffers_of_its_launch() {
    let ran = machine(Soc::A3, 1).direct().run(&Options::default(), |comm| {
        let (input, output) = (comm.device().upload(&[1, 2])?, comm.device().upload(&[0, 0])?);
        let (given, own) = (output.slice(..1)?, output.clone());
        let served = serve(comm, &[&input.clone(), &given], move |_, mut client| {
            client.all_gather(&input, &own, 2)?;
            client.finalize()
        });
        assert_eq!(output.to_vec()?, [0, 0]);
        served
    });
    assert_error!(ran, "rank 0", "turn 2 of MC2 message 0", "leaves the buffers");
}

#[test]
fn a_compute_task_that_fails_ends_the_server() {
    let ran = machine(Soc::A3, 2).direct().run(&Options::default(), |comm| match comm.rank() {
        0 => run_collective(comm, Collective::AllReduce, 1),
        _ => serve(comm, &[], |_, _| Err(aicpu::Error::Invalid("it gives up".into()))),
    });
    assert_error!(ran, "rank 1", "it gives up");
}

#[test]
fn a_bad_launch_is_refused_and_the_communicator_goes_on() {
    let tiling = |words: &[(usize, u32)], len: usize| {
        let mut bytes = vec![0; len];
        words.iter().for_each(|&(at, word)| bytes[at..at + 4].copy_from_slice(&word.to_le_bytes()));
        bytes
    };
    machine(Soc::A2, 2).direct().each_rank(|comm| {
        let stream = comm.device().stream()?;
        let launch = |server: aicpu::Mc2Server| server.beside(&stream, || panic!("it is refused"));
        assert_error!(launch(comm.mc2_server()), "no MC2 context");
        let windows = comm.mc2_context(1000)?.windows();
        assert_eq!(windows.each_ref().map(Buffer::len), [1024, 1024, 1 << 20]);
        assert_error!(comm.mc2_context(2000), "cannot grow");
        assert_error!(launch(comm.mc2_server().group(comm)), "same communicator");
        for (bytes, reason) in [
            (tiling(&[(0, 0)], 64), "version 0"),
            (tiling(&[(0, 100)], 40), "too few for its init block"),
            (tiling(&[(0, 100), (4, 9)], 64), "9 operation blocks"),
            (tiling(&[(0, 100), (4, 1), (8, 64)], 64), "operation block at 64"),
            (tiling(&[(0, 100), (40, 2 << 16), (44, 1)], 64), "2 BatchWrite queues"),
        ] {
            assert_error!(launch(comm.mc2_server().tiling(&bytes)), reason);
        }
        run_collective(comm, Collective::AllGather, 2)
    });
}

#[test]
fn launches_on_different_streams_run_in_the_order_of_the_calls() {
    machine(Soc::A3, 2).direct().each_rank(|comm| {
        let (device, data) = (comm.device(), comm.device().upload(&[1])?);
        let streams = [device.stream()?, device.stream()?];
        for stream in streams.iter().cycle().take(3) {
            let (context, own) = (comm.mc2_context(0)?, data.clone());
            let code = move |core: &Core| {
                let mut client = Mc2Client::new(core, &context);
                let sum = client.all_reduce(&own, &own, ReduceOp::Sum, 1)?;
                core.spend(Duration::from_micros(50))?;
                client.commit(sum).and(client.finalize())
            };
            comm.mc2_server().buffer(&data).beside(stream, || stream.compute("sum", code))?;
        }
        streams.iter().try_for_each(aicpu::Stream::synchronize)?;
        assert_eq!(data.to_vec()?, [8]);
        Ok(())
    });
}

#[test]
fn a_client_without_a_server_fails_even_after_one_that_had_one() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        serve(comm, &[], |core, mut client| {
            let data = core.device().alloc::<u32>(1)?;
            assert_error!(client.all_reduce(&data, &data, ReduceOp::Sum, 1), "no sum of u32");
            client.finalize()
        })?;
        let (context, stream) = (comm.mc2_context(0)?, comm.device().stream()?);
        stream.compute("alone", move |core| Mc2Client::new(core, &context).finalize())?;
        assert_error!(stream.synchronize(), "\"alone\"", "waited a day for the word at");
        Ok(())
    });
}

#[test]
fn ranks_that_disagree_on_the_size_of_the_windows_are_a_mismatch() {
    let create = |comm: &Communicator| comm.mc2_context(1024 << comm.rank());
    let ran = machine(Soc::A3, 2).direct().run(&Options::default(), create);
    assert_eq!(diagnosis(ran).cause.kind, CauseKind::Mismatch);
}
