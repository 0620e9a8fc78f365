//! Send, Recv, groups and batches.

use aicpu::sqe::Task;
use aicpu::{
    Command, Communicator, Device, Engine, Error, Executor, LinkType, Options, Protocol, Result,
    Soc, TransferOptions,
};
use proptest::prelude::*;

use crate::rig::{Machine, Rig, SOCS, machine, pattern, seeded};

pub const PROTOCOLS: [Protocol; 3] = [Protocol::OpBase, Protocol::Pipelined, Protocol::Offload];

/// Sends a pattern from one rank to another, which checks it.
pub fn send_checked(
    comm: &Communicator,
    (from, to): (u32, u32),
    len: usize,
    options: TransferOptions,
) -> Result {
    let (stream, expected) = (comm.device().stream()?, pattern(from + len as u32, len));
    if comm.rank() == from {
        comm.send_with(&comm.device().upload(&expected)?, to, options, &stream)?;
    } else if comm.rank() == to {
        let data = comm.device().alloc::<i32>(len)?;
        comm.recv_with(&data, from, options, &stream)?;
        stream.synchronize()?;
        assert!(data.to_vec()? == expected, "{len} elements from rank {from} arrived changed");
    }
    stream.synchronize()
}

fn with_staging(rig: &Rig, sizes: &[u64]) -> Vec<Communicator> {
    let members = (0..).zip(sizes).map(|(ordinal, &bytes)| {
        (Device::open(&rig.runtime, ordinal).unwrap(), Options::default().staging_bytes(bytes))
    });
    Communicator::create_on(&Vec::from_iter(members), &aicpu::standard_kernel()).unwrap()
}

/// Every rank issues its part of `messages`, each `(from, to, len)`, as one group or batch.
pub fn exchange(comm: &Communicator, messages: &[(u32, u32, usize)], batch: bool) -> Result {
    let (device, mut group) = (comm.device(), if batch { comm.batch() } else { comm.group() });
    let mut arrivals = Vec::new();
    for (salt, &(from, to, len)) in (0..).zip(messages) {
        if comm.rank() == from {
            group.send(&device.upload(&pattern(salt, len))?, to)?;
        }
        if comm.rank() == to {
            arrivals.push((device.alloc::<i32>(len)?, pattern(salt, len)));
            group.recv(&arrivals[arrivals.len() - 1].0, from)?;
        }
    }
    let stream = device.stream()?;
    group.launch(&stream)?;
    stream.synchronize()?;
    arrivals
        .iter()
        .try_for_each(|(data, expected)| data.to_vec().map(|got| assert!(got == *expected)))
}

fn machines(ranks: u32) -> impl Strategy<Value = Machine> {
    (0..3_usize, any::<bool>(), prop::option::of(8..40_u32), prop::option::of(any::<u64>()))
        .prop_map(move |(soc, pcie, depth, seed)| Machine {
            link: Some(if pcie { LinkType::Pcie } else { LinkType::Hccs }),
            depth,
            seed,
            ..machine(SOCS[soc], ranks)
        })
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn s3_any_message_arrives_intact_through_staging_buffers_of_any_sizes(
        machine in machines(2),
        staging in [8..600_u64, 8..600_u64],
        messages in prop::collection::vec((any::<bool>(), 0..900_usize, 0..3_usize), 1..6),
    ) {
        let rig = machine.direct();
        aicpu::run_ranks(with_staging(&rig, &staging), |comm| {
            messages.iter().try_for_each(|&(back, len, protocol)| {
                send_checked(comm, if back { (1, 0) } else { (0, 1) }, len, TransferOptions::default().protocol(PROTOCOLS[protocol]))
            })
        }).unwrap();
    }

    #[test]
    fn s8_any_group_or_batch_finishes_over_any_mix_of_links(
        machine in machines(4),
        odd_link in (0..4_u32, 1..4_u32, any::<bool>()),
        staging in prop::collection::vec(4..200_u64, 4),
        messages in prop::collection::vec((0..4_u32, 0..4_u32, 0..400_usize), 0..14),
        batch: bool,
    ) {
        let (a, distance, pcie) = odd_link;
        let rig = Rig::new(machine.config().link_between(a, (a + distance) % 4, if pcie { LinkType::Pcie } else { LinkType::Hccs }));
        let messages = Vec::from_iter(messages.into_iter().filter(|(from, to, _)| batch || from != to));
        aicpu::run_ranks(with_staging(&rig, &staging), |comm| exchange(comm, &messages, batch)).unwrap();
    }
}

on_both_backends! {
    fn every_protocol_moves_a_message_on_every_chip(backend) {
        for (soc, link) in [(Soc::A2, LinkType::Hccs), (Soc::A3, LinkType::Hccs), (Soc::A3, LinkType::Pcie), (Soc::A5, LinkType::Pcie)] {
            let rig = Machine { link: Some(link), ..machine(soc, 2) }.on(backend);
            let cases = || PROTOCOLS.into_iter().flat_map(|protocol| [0, 1, 800_000].map(|len| (len, TransferOptions::default().protocol(protocol))));
            rig.run(&Options::default().staging_bytes(4096), |comm| cases().try_for_each(|(len, options)| send_checked(comm, (0, 1), len, options))).unwrap();
        }
    }

    fn a_message_runs_on_the_callers_thread(backend) {
        for soc in SOCS {
            machine(soc, 2).on(backend).each_rank(|comm| {
                let thread = comm.threads().alloc(Engine::Aicpu, &[1])?[0];
                send_checked(comm, (1, 0), 1000, TransferOptions::default().thread(thread))
            });
        }
    }

    fn a_grouped_call_pairs_with_a_plain_one(backend) {
        machine(Soc::A5, 2).on(backend).each_rank(|comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            let (own, other) = (device.upload(&[comm.rank(); 5])?, device.alloc::<u32>(5)?);
            if comm.rank() == 0 {
                let mut group = comm.group();
                group.send(&own, 1).and(group.recv(&other, 1)).and(group.launch(&stream))?;
            } else {
                comm.send(&own, 0, &stream).and(comm.recv(&other, 0, &stream))?;
            }
            stream.synchronize()?;
            assert_eq!(other.to_vec()?, [1 - comm.rank(); 5]);
            Ok(())
        });
    }

    fn operations_on_two_streams_run_in_the_order_of_the_calls(backend) {
        machine(Soc::A3, 2).on(backend).each_rank(|comm| {
            let (device, streams) = (comm.device(), [comm.device().stream()?, comm.device().stream()?]);
            let data = device.upload(&if comm.rank() == 0 { pattern(1, 40_000) } else { vec![0; 40_000] })?;
            for (part, stream) in (0..8).zip(streams.iter().cycle()) {
                let part = data.slice(part * 5000..(part + 1) * 5000)?;
                if comm.rank() == 0 { comm.send(&part, 1, stream) } else { comm.recv(&part, 0, stream) }?;
            }
            streams[1].synchronize()?;
            assert!(data.to_vec()? == pattern(1, 40_000));
            Ok(())
        });
    }
}

#[test]
fn s4_the_protocol_follows_each_calls_link() {
    let rig = Rig::new(machine(Soc::A3, 3).config().link_between(0, 1, LinkType::Pcie).trace(true));
    rig.each_rank(|comm| {
        [1, 2, 1]
            .into_iter()
            .try_for_each(|to| send_checked(comm, (0, to), 10, TransferOptions::default()))
    });
    let crossings = rig.npu().executed().into_iter().filter_map(|entry| {
        match entry.sqe.decode(Soc::A3.generation()).unwrap().task {
            Task::Sdma { link_type: link @ 1.., .. } => Some((entry.device, link)),
            _ => None,
        }
    });
    let mut crossings = Vec::from_iter(crossings);
    crossings.sort();
    assert_eq!(
        crossings,
        [(0, 1), (1, 2), (1, 2)],
        "the sender writes over HCCS, and the receiver reads over PCIe"
    );
}

#[test]
fn a_batch_matches_by_size_and_may_send_to_itself() {
    machine(Soc::A3, 2).direct().each_rank(|comm| {
        let (device, stream, mut batch) = (comm.device(), comm.device().stream()?, comm.batch());
        let (short, long, own) = (
            device.upload(&[comm.rank(); 2])?,
            device.upload(&[comm.rank() + 10; 7])?,
            device.alloc::<u32>(2)?,
        );
        if comm.rank() == 0 {
            batch
                .send(&short, 1)
                .and(batch.recv(&own, 0))
                .and(batch.send(&long, 1))
                .and(batch.send(&short, 0))?;
        } else {
            batch.recv(&long, 0).and(batch.recv(&short, 0))?;
        }
        batch.launch(&stream).and(stream.synchronize())?;
        assert_eq!((short.to_vec()?, long.to_vec()?), (vec![0; 2], vec![10; 7]));
        assert!(comm.rank() == 1 || own.to_vec()? == [0; 2]);
        Ok(())
    });
}

#[test]
fn a_group_of_2048_transfers_runs_and_a_larger_one_is_refused() {
    let messages = Vec::from_iter((0..2048).map(|number| (number % 2, 1 - number % 2, 3)));
    machine(Soc::A3, 2).direct().each_rank(|comm| {
        exchange(comm, &messages, false)?;
        assert_error!(
            exchange(comm, &[&messages[..], &messages[..1]].concat(), false),
            "at most 2048"
        );
        Ok(())
    });
}

#[test]
fn s2_s5_bad_arguments_are_refused_before_any_entry() {
    let rig = machine(Soc::A3, 2).direct();
    let (ranks, other) = (with_staging(&rig, &[64, 3]), with_staging(&rig, &[64]));
    let (comm, device) = (&ranks[0], ranks[0].device());
    let (stream, data, bytes) =
        (device.stream().unwrap(), device.alloc::<f32>(4).unwrap(), device.alloc::<u8>(4).unwrap());
    let on = |thread| TransferOptions::default().thread(thread);

    assert!(
        comm.send(&data.slice(..0).unwrap(), 99, &stream).is_ok(),
        "a count of 0 is not looked at further"
    );
    assert!(matches!(comm.send(&data, 0, &stream), Err(Error::Unsupported(_))));
    assert_error!(comm.recv(&data, 2, &stream), "rank 0", "the peer is rank 2", "2 ranks");
    assert_error!(
        comm.send(&data, 1, &stream),
        "staging buffer of rank 1 has 3 bytes",
        "at least 4"
    );
    assert_error!(
        comm.send(&device.alloc::<u8>(0x8_0000_0000).unwrap(), 1, &stream),
        "34359738368 elements",
        "limit is 34359738367"
    );
    assert_error!(
        comm.send(&ranks[1].device().alloc::<u8>(1).unwrap(), 1, &stream),
        "buffer is on device 1"
    );
    assert_error!(
        comm.send(&bytes, 1, &ranks[1].device().stream().unwrap()),
        "stream is on device 1"
    );
    assert_error!(
        comm.send_with(
            &bytes,
            1,
            on(other[0].threads().alloc(Engine::Aicpu, &[1]).unwrap()[0]),
            &stream
        ),
        "another communicator"
    );
    assert_error!(
        comm.send_with(&bytes, 1, on(comm.threads().alloc(Engine::Cpu, &[1]).unwrap()[0]), &stream),
        "must be an AICPU thread"
    );
    let mut batch = comm.batch();
    batch.send(&data, 0).and(batch.recv(&bytes, 0)).unwrap();
    assert_error!(batch.launch(&stream), "4 elements of f32", "4 elements of u8");

    stream.synchronize().unwrap();
    assert_eq!(rig.npu().statistics().sqes, 0);
    assert!(comm.status().is_ok());
}

#[test]
fn executors_are_found_by_command_and_request_only_the_resources_they_use() {
    let rig = machine(Soc::A3, 3).direct();
    let (ranks, send) = (rig.create(&Options::default()), Executor::of(Command::Send));
    assert_eq!(send.name(), "InsSend");
    assert!(Executor::of(Command::Recv).to_string().starts_with("InsRecv: receives"));
    let needs = |grouped| {
        send.resources(&ranks[0], 2, grouped)
            .map(|needs| (needs.levels, needs.helper_threads, needs.channels))
            .unwrap()
    };
    assert_eq!(
        [needs(false), needs(true)],
        [(vec![vec![0, 1, 2]], 0, 1), (vec![vec![0, 1, 2]], 1, 2)]
    );

    let before = rig.npu().usage();
    let created = aicpu::run_ranks(ranks, |comm| {
        send_checked(comm, (0, 2), 1, TransferOptions::default())
            .map(|()| rig.npu().usage().notifies)
    });
    assert!(
        created.unwrap().into_iter().all(|notifies| notifies <= before.notifies + 16),
        "one channel has four notifies at each end, and their imports"
    );
}

#[test]
fn more_than_65536_tasks_pass_through_one_a3_queue() {
    let rig = Rig::new(machine(Soc::A3, 2).config().trace(true));
    rig.run(&Options::default().staging_bytes(4), |comm| {
        send_checked(comm, (0, 1), 23_000, TransferOptions::default())
    })
    .unwrap();
    let sender = Vec::from_iter(
        rig.npu().executed().into_iter().filter(|entry| entry.device == 0).map(|entry| entry.sqe),
    );
    assert_eq!(sender.len(), 3 * 23_000 + 2 + 1);
    assert_eq!(
        sender[65536].decode(Soc::A3.generation()).unwrap().task,
        Task::Flip { flip_num: 1 }
    );
}
