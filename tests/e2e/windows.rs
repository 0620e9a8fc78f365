//! Windows, and gather and scatter lists.

use aicpu::{Buffer, CauseKind, Communicator, Options, Result, Soc, Stream, Window};
use script_kernel::windows::{Meet, MoveListed};

use crate::rig::{SOCS, cluster, diagnosis, machine, pattern};

const WRITE: u32 = 0;
const READ: u32 = 1;
const COPY: u32 = 2;
const CACHED_WRITE: u32 = 3;

/// Queues the moves of `list`, whose items are in elements, between two meetings with the peer.
fn move_listed(
    (comm, stream): (&Communicator, &Stream),
    (window, data): (&Window<i32>, &Buffer<i32>),
    list: &[[usize; 3]],
    how: u32,
) -> Result {
    let (peer, bytes) = (comm.rank() ^ 1, list.as_flattened().iter().map(|&it| 4 * it as u64));
    let list = comm.device().upload(&Vec::from_iter(bytes))?;
    let args = MoveListed { window: window.arg(), data: data.arg(), list: list.arg(), peer, how };
    comm.call(Meet { peer }).peers([peer]).launch(stream)?;
    comm.call(args).peers([peer]).launch(stream)?;
    comm.call(Meet { peer }).peers([peer]).launch(stream)
}

fn after_moves(mut to: Vec<i32>, from: &[i32], list: &[[usize; 3]]) -> Vec<i32> {
    list.iter()
        .for_each(|&[at, start, len]| to[at..][..len].copy_from_slice(&from[start..][..len]));
    to
}

/// Writes, reads and copies 150 blocks, some of them empty, in windows of different lengths.
pub fn scatter_and_gather(comm: &Communicator) -> Result {
    let (device, rank, stream) = (comm.device(), comm.rank(), comm.device().stream()?);
    let first = |rank: u32| pattern(rank, 1500 + rank as usize);
    let (own, peers) = (pattern(10 + rank, 1500), pattern(10 + (rank ^ 1), 1500));
    let list = Vec::from_iter((0..150).map(|at| [at * 7 % 150 * 10, at * 9, at % 11]));
    for how in [WRITE, READ, COPY] {
        // The window starts inside its allocation.
        let memory = device.upload(&[&[0], &first(rank)[..]].concat())?;
        let (window, data) = (comm.register(&memory.slice(1..)?)?, device.upload(&own)?);
        move_listed((comm, &stream), (&window, &data), &list, how)?;
        stream.synchronize()?;
        let (found, expected) = match how {
            WRITE => (window.local(), after_moves(first(rank), &peers, &list)),
            READ => (&data, after_moves(own.clone(), &first(rank ^ 1), &list)),
            _ => (window.local(), after_moves(first(rank), &own, &list)),
        };
        assert!(found.to_vec()? == expected, "{how}");
        window.deregister()?;
    }
    Ok(())
}

#[test]
fn listed_blocks_reach_their_places_on_every_link() {
    for machine in SOCS.into_iter().flat_map(|soc| [machine(soc, 4), cluster(soc, "2x1")]) {
        machine.direct().each_rank(scatter_and_gather);
    }
}

#[test]
fn an_item_that_leaves_the_window_fails_before_anything_is_written() {
    let rig = machine(Soc::A3, 2).direct();
    let ran = aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (memory, data) = (device.upload(&[0; 20])?, device.upload(&[1; 20])?);
        let window = comm.register(&memory.slice(..10)?)?;
        let list = if comm.rank() == 0 { &[[0, 0, 2], [8, 0, 3]][..] } else { &[] };
        let queued = move_listed((comm, &stream), (&window, &data), list, WRITE);
        let cause = diagnosis(queued.and_then(|()| stream.synchronize())).cause;
        assert_eq!((cause.kind, &cause.ranks[..]), (CauseKind::Kernel, &[0][..]));
        assert!(cause.message.contains("12 bytes at offset 32 leave a slice of 40"), "{cause:?}");
        memory.to_vec()
    });
    assert_eq!(ran.unwrap(), [[0; 20]; 2]);
}

#[test]
fn a_peer_can_still_write_to_a_window_that_its_owner_has_dropped() {
    machine(Soc::A5, 2).direct().each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (window, data) = (comm.register(&device.upload(&[0; 4])?)?, device.upload(&[1; 4])?);
        if comm.rank() == 0 {
            return move_listed((comm, &stream), (&window, &data), &[[0, 0, 4]], WRITE);
        }
        drop(window);
        (0..2).try_for_each(|_| comm.call(Meet { peer: 0 }).peers([0]).launch(&stream))
    });
}

#[test]
fn a_recording_is_not_replayed_into_a_window_that_has_gone() {
    let rig = machine(Soc::A3, 2).direct();
    rig.each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (data, mut old) = (device.upload(&[7])?, Vec::new());
        for _ in 0..3 {
            let window = comm.register(&device.upload(&[0])?)?;
            move_listed((comm, &stream), (&window, &data), &[[0, 0, 1]], CACHED_WRITE)?;
            stream.synchronize()?;
            assert_eq!(window.local().to_vec()?, [7]);
            // Keeping the memory gives the next window another address.
            old.push(window.local().clone());
            window.deregister()?;
        }
        Ok(())
    });
}

#[test]
fn deregistering_frees_the_memory() {
    let rig = machine(Soc::A3, 1).direct();
    rig.each_rank(|comm| {
        let before = rig.npu().usage().allocations;
        let window = comm.register(&comm.device().alloc::<u8>(8)?)?;
        assert_eq!(rig.npu().usage().allocations, before + 1);
        window.deregister()?;
        assert_eq!(rig.npu().usage().allocations, before);
        Ok(())
    });
}

#[test]
fn ranks_that_deregister_different_windows_are_a_mismatch() {
    let rig = machine(Soc::A3, 2).direct();
    let ran = rig.run(&Options::default(), |comm| {
        let register = || comm.register(&comm.device().alloc::<u8>(8)?);
        Vec::from([register()?, register()?]).swap_remove(comm.rank() as usize).deregister()
    });
    assert_eq!(diagnosis(ran).cause.kind, CauseKind::Mismatch);
}

#[test]
fn ranks_agree_on_a_window_even_if_one_has_given_up_a_registration() {
    let rig = machine(Soc::A3, 2).direct();
    let ranks = rig.create(&Options::default());
    let buffer = |comm: &Communicator| comm.device().alloc::<u8>(8).unwrap();
    std::thread::scope(|scope| {
        let alone = scope.spawn(|| ranks[0].register(&buffer(&ranks[0])).map(drop));
        std::thread::sleep(std::time::Duration::from_millis(100));
        ranks.iter().for_each(Communicator::suspend);
        assert_error!(alone.join().unwrap(), "suspended");
    });
    let ran = aicpu::run_ranks(ranks, |comm| {
        comm.resume()?;
        // Rank 1 now has made more calls than rank 0.
        if comm.rank() == 1 {
            let (own, stream, mut batch) =
                ([buffer(comm), buffer(comm)], comm.device().stream()?, comm.batch());
            own[0].write(&[0; 8])?;
            batch.send(&own[0], 1).and(batch.recv(&own[1], 1)).and(batch.launch(&stream))?;
        }
        comm.register(&buffer(comm))?.deregister()
    });
    ran.unwrap();
}

#[test]
fn a_window_of_another_communicator_is_refused() {
    machine(Soc::A3, 2).direct().each_rank(|comm| {
        let (other, stream) = (comm.split(&[0, 1])?, comm.device().stream()?);
        let (data, list) = (comm.device().alloc(1)?, comm.device().alloc(0)?);
        let window = other.register(&data)?;
        let args = MoveListed {
            window: window.arg(),
            data: data.arg(),
            list: list.arg(),
            peer: 0,
            how: COPY,
        };
        assert_error!(comm.call(args).launch(&stream), "another communicator");
        Ok(())
    });
}
