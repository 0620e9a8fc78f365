//! Fuzzes a real job by damaging the messages between one rank and the process that relays them.
//! That rank has the token, so its messages may spoil results. They must never cause a crash, a
//! hang or a leak.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use aicpu::runtime::wire::{self, Address, Socket};
use aicpu::sim::{Usage, VirtualNpu};
use aicpu::{
    Communicator, Device, Error, Join, Options, Protocol, ReduceOp, Result, RootInfo, Timeout,
    TransferOptions,
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::cases::{fuzz, odd_number};
use crate::json::{damage_bytes, damage_value};
use crate::processes::on_threads;
use crate::rig::{SOCS, machine, scaled};

/// The connection is closed after this much silence, so that no case waits for a longer timeout.
const SILENCE: Duration = Duration::from_secs(3);

/// Picks a message of a kind that a healthy job seldom sends.
fn rare_message(random: &mut Rng, upward: bool) -> Value {
    let mut number = || odd_number(random, 1) as u32;
    let bodies = [
        json!({"Question": [9, {"Channel": {"lane": number()}}]}),
        json!({"Question": [9, {"LinkIsDown": {"peer": number()}}]}),
        json!({"Question": [9, "LinkTarget"]}),
        json!({"Question": [9, "Snapshot"]}),
        json!({"Answer": [number(), {"Err": "no"}]}),
        json!({"Event": [number(), "Leave"]}),
        json!({"Event": [number(), "Finish"]}),
        json!({"Event": [number(), {"Arrive": true}]}),
        json!({"Event": [number(), {"Inquire": {"secs": u64::MAX, "nanos": number()}}]}),
        json!({"Event": [9, {"Fail": {"waits": [],
            "cause": {"kind": "link", "ranks": [number()], "message": ""}}}]}),
    ];
    let (body, rank) = (random.choice(bodies).unwrap(), random.u32(..4));
    match upward {
        true => json!({"to": random.bool().then_some(rank), "body": body}),
        false if random.u8(..10) == 0 => json!({"Gone": rank}),
        false => json!({"From": [rank, body]}),
    }
}

/// Returns the damaged bytes to deliver in place of `line`.
fn damaged(line: &[u8], random: &mut Rng, upward: bool) -> Vec<u8> {
    let mut message: Value = serde_json::from_slice(line).unwrap();
    // Never damage an address, or a rank would try to connect to something outside this test.
    let has_address = message.to_string().contains("root_info");
    match random.u8(..20) {
        0 => Vec::new(),
        1 => line.repeat(2),
        2 if !has_address => {
            let mut bytes = line.to_vec();
            damage_bytes(&mut bytes, random);
            bytes
        }
        3..6 => [&wire::line(&rare_message(random, upward)), line].concat(),
        _ => {
            let inner = ["/body/Event/1/Post", "/body/Answer/1/Ok", "/From/1/Event", "/Welcome"];
            let inner = inner.into_iter().find(|path| message.pointer(path).is_some());
            let path = inner.filter(|_| random.u8(..4) > 0).unwrap_or("");
            damage_value(message.pointer_mut(path).unwrap(), random);
            wire::line(&message)
        }
    }
}

fn relay(from: &Socket, mut to: &Socket, mut change: impl FnMut(Vec<u8>) -> Vec<u8>) {
    for line in BufReader::new(from).split(b'\n').map_while(std::io::Result::ok) {
        if to.write_all(&change([&line[..], b"\n"].concat())).is_err() {
            break;
        }
    }
    let _ = [from, to].map(|socket| socket.shutdown(Shutdown::Both));
}

/// Makes the job send every kind of message. It checks no result.
fn work(comm: &Communicator, ending: u8) -> Result {
    let (device, rank, ranks) = (comm.device(), comm.rank(), comm.ranks() as usize);
    let (input, output) = (device.upload(&vec![1; ranks])?, device.alloc::<i32>(ranks)?);
    let (stream, direct) =
        (device.stream()?, TransferOptions::default().protocol(Protocol::Offload));
    comm.all_reduce(&input, &output, ReduceOp::Sum, &stream)?;
    comm.all_to_all_vc(&input, &vec![1; ranks * ranks], &output, &stream)?;
    match rank {
        0 => comm.send_with(&input, 1, direct, &stream)?,
        1 => comm.recv_with(&output, 0, direct, &stream)?,
        _ => {}
    }
    stream.synchronize()?;
    match ending {
        0 if rank < 2 => drop(comm.split(&[1, 0])?),
        1 => {
            comm.barrier(&stream).and(stream.synchronize())?;
            comm.suspend();
            comm.resume()?;
        }
        // After an abort, each rank asks the others for snapshots of their queues.
        2 | 3 if rank == u32::from(ending - 2) => {
            device.sleep(Duration::from_millis(30));
            comm.abort("planned");
        }
        2 | 3 => {
            let outcome = comm.barrier(&stream).and(stream.synchronize());
            return outcome.or_else(|error| match error.to_string().contains("planned") {
                true => Ok(()),
                false => Err(error),
            });
        }
        _ => {}
    }
    Ok(())
}

#[test]
fn fuzz_the_messages_of_a_job() {
    let wanted = [("ran to its end in spite of damage", 5), ("failed after joining", 10)];
    // Most cases spend their time waiting for a limit to run out.
    fuzz((96, scaled(24) as usize), &wanted, |random| {
        let (soc, ranks, ending) = (random.choice(SOCS).unwrap(), random.u32(2..4), random.u8(..5));
        let npu = VirtualNpu::new(machine(soc, ranks).config()).unwrap();
        let (server, root) = (npu.serve().unwrap(), RootInfo::new().unwrap().to_string());
        let hub = root.split(',').nth(1).unwrap();
        let (listener, detour) = Address::new_local().listen().unwrap();
        let options = Options::default().staging_bytes(1024).offload(random.bool());
        let options = options.timeout(Timeout::seconds(2)).connect_timeout(SILENCE);
        let (seed, upward, hit) = (random.u64(..), random.u8(..3) > 0, AtomicBool::new(false));

        let in_between = || {
            let rank = listener.accept(Duration::from_secs(60)).unwrap();
            let hub = Address::parse(hub).unwrap().connect(SILENCE).unwrap();
            hub.set_read_timeout(Some(SILENCE)).unwrap();
            on_threads(2, |way| {
                let (up, random) = (way == 0, &mut Rng::with_seed(seed));
                let (from, to) = if up { (&rank, &hub) } else { (&hub, &rank) };
                relay(from, to, |line| {
                    // Long lines have more to damage.
                    let strikes = up == upward && random.usize(..3000) < line.len().min(1000);
                    hit.fetch_or(strikes, Relaxed);
                    if strikes { damaged(&line, random, up) } else { line }
                })
            });
        };
        let run_rank = |rank| {
            let root =
                if rank == 1 { root.replace(hub, &detour.to_string()) } else { root.clone() };
            let device = Device::open(&aicpu::sim::connect(&server.address(), None)?, rank)?;
            let join = Join::root_info(&root.parse()?, rank, ranks);
            let comm = Communicator::join(&device, join, &aicpu::standard_kernel(), &options)?;
            Ok::<_, Error>(work(&comm, ending).inspect_err(|error| comm.abort(error)).is_ok())
        };
        let outcomes = std::thread::scope(|scope| {
            scope.spawn(in_between);
            on_threads(ranks, run_rank)
        });
        drop(server);
        assert_eq!(npu.usage(), Usage::default());
        match outcomes.into_iter().collect::<Result<Vec<_>>>() {
            _ if !hit.load(Relaxed) => "undamaged",
            Err(_) => "did not join",
            Ok(ends) if ends.contains(&false) => "failed after joining",
            Ok(_) => "ran to its end in spite of damage",
        }
    });
}
