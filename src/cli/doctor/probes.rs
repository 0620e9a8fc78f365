//! The probes. Each compares data that went through the device with what the host expects.

use std::time::Duration;

use aicpu::runtime::{DeviceId, KernelImage, Runtime};
use aicpu::{Communicator, Device, Error, Fault, LinkType, Mc2, ReduceOp, Stream, TaskLoader};
use aicpu_shared::completion::ErrorType;
use aicpu_shared::control::Init;
use aicpu_shared::launch::Args;
use aicpu_shared::operator::Probe;
use anyhow::{Context, Result, bail, ensure};
use zerocopy::IntoBytes;

use super::journal::Journal;
use super::order::ProbeName;
use super::rig::{
    BYTES, Skip, TIME_LIMIT, create, on_each, options, pattern, require_two_devices, verify, zeros,
};
use super::{arithmetic, ub};

/// A pause in which a queue that is not blocked would run to its end.
const PAUSE: Duration = Duration::from_millis(200);
/// The limit of the wait that the `timeout` probe lets expire.
const SHORT_WAIT: Duration = Duration::from_secs(2);

pub fn run(probe: ProbeName, runtime: &Runtime, journal: &Journal) -> Result<()> {
    let on_one_rank = |limit, body: fn(&Communicator, &Stream, &Journal) -> Result<()>| {
        on_each(create(runtime, 1, limit)?, |comm, stream| body(comm, stream, journal))
    };
    match probe {
        ProbeName::Runtime => count_devices(runtime, journal),
        ProbeName::Load => load(runtime, journal),
        // Creating a communicator runs the kernel, and checks the status that the kernel writes
        // back.
        ProbeName::Launch => create(runtime, 1, TIME_LIMIT).map(drop),
        ProbeName::Sqe => on_one_rank(TIME_LIMIT, one_sqe),
        ProbeName::Notify => on_one_rank(TIME_LIMIT, notify),
        ProbeName::Coherence => on_one_rank(TIME_LIMIT, coherence),
        ProbeName::Arithmetic => on_one_rank(TIME_LIMIT, arithmetic::probe),
        ProbeName::Timeout => on_one_rank(SHORT_WAIT, timeout),
        ProbeName::PeerCopy => peer_copy(mapped_pair(runtime, journal)?, journal),
        ProbeName::RemoteNotify => messages(mapped_pair(runtime, journal)?, journal),
        ProbeName::Mc2 => on_one_rank(TIME_LIMIT, mc2),
        ProbeName::Collective => collective(mapped_pair(runtime, journal)?),
        ProbeName::HostedThreads => on_each(hosted_pair(runtime, journal)?, |comm, stream| {
            if comm.rank() == 0 { notify(comm, stream, journal) } else { Ok(()) }
        }),
        ProbeName::HostedMessages => messages(hosted_pair(runtime, journal)?, journal),
        ProbeName::HostedCollective => collective(hosted_pair(runtime, journal)?),
        ProbeName::UbPorts => ub::ports(runtime, journal),
        ProbeName::UbCopy => peer_copy(create(runtime, 2, TIME_LIMIT)?, journal),
        ProbeName::UbList => ub::list(runtime),
        ProbeName::UbNotify => messages(create(runtime, 2, TIME_LIMIT)?, journal),
        ProbeName::UbWrap => ub::wrap(runtime, journal),
        ProbeName::UbCollective => collective(create(runtime, 2, TIME_LIMIT)?),
        ProbeName::UbBesideHccl => {
            // HCCL starts HCCP first, and must still work when our communicator has gone.
            let hosted = hosted_pair(runtime, journal)?;
            collective(create(runtime, 2, TIME_LIMIT)?).context("on our communicator")?;
            collective(hosted).context("on HCCL's communicator")
        }
        ProbeName::FileMode | ProbeName::MemoryMode => {
            let build = runtime.device_build(&aicpu::standard_kernel());
            build.map_err(|advice| Skip(advice.to_string()))?;
            on_one_rank(TIME_LIMIT, one_sqe).and_then(|()| on_one_rank(TIME_LIMIT, notify))
        }
    }
}

fn experiment(experiment: u8) -> Probe {
    Probe { experiment, data_type: 0, op: 0, reserved: 0, peer: 1 }
}

/// Calls `ask` until it gives an answer, or [`TIME_LIMIT`] has passed.
fn poll<T>(device: &Device, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let deadline = device.now() + TIME_LIMIT;
    loop {
        let answer = ask()?;
        if answer.is_some() || device.now() > deadline {
            return Ok(answer);
        }
        device.sleep(PAUSE / 4);
    }
}

fn count_devices(runtime: &Runtime, journal: &Journal) -> Result<()> {
    journal.note("virtual", runtime.clock().is_virtual())?;
    let devices = runtime.device_count()?;
    journal.note("devices", devices)?;
    ensure!(devices > 0, "the runtime sees no device");
    Ok(())
}

fn load(runtime: &Runtime, journal: &Journal) -> Result<()> {
    // SAFETY: the only handle that is passed is that of the binary loaded here.
    #[allow(unsafe_code)]
    let (calls, id) = (unsafe { runtime.calls() }, DeviceId(0));
    // Opening a device is also what sends it the installed archives.
    let info = calls.open_device(id)?;
    journal.note("chip", info.soc_name)?;
    journal.note("physical_id", info.physical_id.0)?;
    let device = Device::open(runtime, 0)?;
    calls.close_device(id)?;
    journal.note("family", format!("{:?}", device.soc()))?;
    let data = pattern(0, BYTES);
    verify(&device.upload(&data)?, &data, "a copy to the device and back")?;

    let kernel = runtime.device_build(&aicpu::standard_kernel())?;
    journal.note("kernel", kernel.file_name())?;
    let entry_points = &[Init::ENTRY.to_owned()];
    let image = KernelImage { file_name: kernel.file_name(), bytes: kernel.bytes(), entry_points };
    let binary = calls.load_binary(id, image)?;
    calls.function(id, binary, Init::ENTRY)?;
    Ok(calls.unload_binary(id, binary)?)
}

/// Runs one copy entry. It checks the memory before the stream, to tell a copy that never ran from
/// a completion that never reached the host.
fn one_sqe(comm: &Communicator, stream: &Stream, journal: &Journal) -> Result<()> {
    let (device, data) = (comm.device(), pattern(1, 4096));
    let result = zeros(device, data.len())?;
    comm.probe(experiment(Probe::COPY), &[&result, &device.upload(&data)?], stream)?;
    let arrived = poll(device, || Ok((result.to_vec()? == data).then_some(())))?;
    journal.note("data_arrived", arrived.is_some())?;
    let drained = stream.probe_drained(TIME_LIMIT)?;
    journal.note("host_stream_released", drained)?;
    if let Some(fault) = comm.probe_fault()? {
        bail!(fault);
    }
    verify(&result, &data, "the copy")?;
    ensure!(drained, "the copy ran, but the record after it never released the host's stream");
    Ok(stream.synchronize()?)
}

/// Relays data through a helper queue. A notify that stayed set after its wait would let the next
/// round's helper run too early.
fn notify(comm: &Communicator, stream: &Stream, journal: &Journal) -> Result<()> {
    const ROUNDS: u64 = 16;
    let device = comm.device();
    let (result, middle) = (zeros(device, BYTES)?, zeros(device, BYTES)?);
    for round in 0..ROUNDS {
        let data = pattern(round, BYTES);
        comm.probe(experiment(Probe::RELAY), &[&result, &device.upload(&data)?, &middle], stream)?;
        stream.synchronize()?;
        verify(&result, &data, format_args!("round {round}"))?;
    }
    journal.note("rounds", ROUNDS)
}

/// Passes a word between the host, the AICPU and the copy engine. Every round uses the same
/// addresses, so that a stale cache line shows.
fn coherence(comm: &Communicator, stream: &Stream, journal: &Journal) -> Result<()> {
    const ROUNDS: u64 = 64;
    let word = || zeros(comm.device(), 8);
    let (result, source, stored, copied) = (word()?, word()?, word()?, word()?);
    for round in 0..ROUNDS {
        let data = pattern(round, 8);
        source.write(&data)?;
        comm.probe(experiment(Probe::TOUCH), &[&result, &source, &stored, &copied], stream)?;
        stream.synchronize()?;
        verify(&stored, &data, format_args!("round {round}, host to AICPU to host"))?;
        verify(&copied, &data, format_args!("round {round}, AICPU to copy engine"))?;
        verify(&result, &data, format_args!("round {round}, copy engine to AICPU"))?;
    }
    journal.note("rounds", ROUNDS)
}

/// Lets a wait expire, records what the device does then, and checks that it can be used again.
fn timeout(comm: &Communicator, stream: &Stream, journal: &Journal) -> Result<()> {
    let (device, data) = (comm.device(), pattern(2, 64));
    let (marker, source) = (zeros(device, data.len())?, device.upload(&data)?);
    let start = device.now();
    comm.probe(experiment(Probe::EXPIRE), &[&marker, &source], stream)?;
    let fault = poll(device, || Ok(comm.probe_fault()?))?;
    let waited = device.now() - start;
    device.sleep(PAUSE);
    journal.note("next_entry_ran", marker.to_vec()? == data)?;
    let host_saw = match stream.probe_drained(PAUSE) {
        Ok(true) => "finished".into(),
        Ok(false) => "still waiting".into(),
        Err(error) => error.to_string(),
    };
    journal.note("host_stream", host_saw)?;
    let fault = fault
        .with_context(|| format!("a wait of {SHORT_WAIT:?} gave no error within {TIME_LIMIT:?}"))?;
    let Fault::TaskFailed { error_type, error_code, sqe_type } = fault else { bail!(fault) };
    let flags = ErrorType::from_bits_retain(error_type as u8);
    let names = Vec::from_iter(flags.iter_names().map(|(name, _)| name));
    journal.note("error_type", format!("{error_type:#x} ({})", names.join(", ")))?;
    journal.note("error_code", format!("{error_code:#x}"))?;
    journal.note("error_sqe_type", sqe_type)?;
    journal.note("expired_after_ms", waited.as_millis() as u64)?;
    ensure!(waited > SHORT_WAIT / 2, "a wait of {SHORT_WAIT:?} failed after only {waited:?}");
    let error = stream.synchronize().err().context("the stream ended as if nothing had failed")?;
    journal.note("diagnosis", error.to_string())?;

    let members = [(device.clone(), options(TIME_LIMIT))];
    let copy_on = |stream: &Stream| {
        let comm = Communicator::create_on(&members, &aicpu::standard_kernel())?.remove(0);
        let result = zeros(device, data.len())?;
        comm.probe(experiment(Probe::COPY), &[&result, &source], stream)?;
        stream.synchronize()?;
        verify(&result, &data, "the copy")
    };
    let recovered = copy_on(&device.stream()?);
    journal.note("new_communicator_works", recovered.is_ok())?;
    recovered.context("after the expired wait, a new communicator fails")?;
    let reused = copy_on(stream).map_or_else(|error| format!("{error:#}"), |()| "works".into());
    journal.note("aborted_stream", reused)
}

/// Creates two ranks. The probe is skipped if there is no second device, or no link to it that maps
/// memory.
fn mapped_pair(runtime: &Runtime, journal: &Journal) -> Result<Vec<Communicator>> {
    let over_ub = Skip("devices 0 and 1 are joined by UB, which the ub- probes check".into());
    ensure!(!ub::joins_first_two(runtime)?, over_ub);
    let ranks = create(runtime, 2, TIME_LIMIT).map_err(|error| match error.downcast_ref() {
        Some(Error::Unsupported(reason)) => Skip(reason.clone()).into(),
        _ => error,
    })?;
    journal.note("link", format!("{:?}", ranks[0].link(1)?))?;
    Ok(ranks)
}

/// Has HCCL create two ranks. The probe is skipped if there is no second device, or no HCCL.
fn hosted_pair(runtime: &Runtime, journal: &Journal) -> Result<Vec<Communicator>> {
    require_two_devices(runtime)?;
    runtime.hcomm().transpose().map_err(|error| Skip(error.to_string()))?;
    let ranks = aicpu::create_hosted(runtime, 2, &aicpu::standard_kernel(), &options(TIME_LIMIT))?;
    journal.note("link", format!("{:?}", ranks[0].link(1)?))?;
    Ok(ranks)
}

/// Reads and writes a peer's memory. Only rank 0 queues work, so no remote notify is involved.
fn peer_copy(ranks: Vec<Communicator>, journal: &Journal) -> Result<()> {
    let link = ranks[0].link(1)?;
    let far = TaskLoader::new(&ranks[1]).staging().slice(..BYTES)?;
    on_each(ranks, |comm, stream| {
        if comm.rank() == 1 {
            return Ok(());
        }
        let near = zeros(comm.device(), BYTES)?;
        let ways = [(Probe::READ, "read", &near, &far), (Probe::WRITE, "write", &far, &near)];
        // No operator writes over PCIe.
        let usable = if link == LinkType::Pcie { 1 } else { 2 };
        for (way, name, to, from) in ways.into_iter().take(usable) {
            let data = pattern(way.into(), BYTES);
            from.write(&data)?;
            comm.probe(experiment(way), &[&near, &near], stream)?;
            stream.synchronize()?;
            verify(to, &data, format_args!("the {name}"))?;
            journal.note(&format!("{name}_bytes"), BYTES)?;
        }
        Ok(())
    })
}

/// Sends messages back and forth. All pass through one staging buffer, so a record that overtook
/// its copy would deliver an earlier message's bytes.
fn messages(ranks: Vec<Communicator>, journal: &Journal) -> Result<()> {
    const MESSAGES: u64 = 120;
    on_each(ranks, |comm, stream| {
        let (device, peer) = (comm.device(), 1 - comm.rank());
        for (message, len) in (0..MESSAGES).zip([64, 4096, BYTES].into_iter().cycle()) {
            let data = pattern(message, len);
            if message % 2 == u64::from(peer) {
                let result = zeros(device, len)?;
                comm.recv(&result, peer, stream)?;
                stream.synchronize()?;
                verify(&result, &data, format_args!("message {message}"))?;
            } else {
                // The pause makes the receiver wait first, so that it reads as soon as the record
                // arrives.
                device.sleep(Duration::from_millis(5));
                comm.send(&device.upload(&data)?, peer, stream)?;
                stream.synchronize()?;
            }
        }
        Ok(())
    })?;
    journal.note("messages", MESSAGES)
}

/// Paces copies by MC2 commits. Each turn's input is written just before its commit, so a turn that
/// ran early would copy zeros.
fn mc2(comm: &Communicator, stream: &Stream, journal: &Journal) -> Result<()> {
    const TURNS: u32 = 4;
    const TILE: usize = 4096;
    let (device, compute) = (comm.device(), comm.device().stream()?);
    let tiles = (0..TURNS).map(|_| Ok([zeros(device, TILE)?, zeros(device, TILE)?]));
    let tiles = tiles.collect::<Result<Vec<_>>>()?;
    let mc2 = Mc2::coarse(comm, TURNS)?;
    mc2.around(stream, |turn| {
        let [result, source] = &tiles[turn as usize];
        comm.probe(experiment(Probe::COPY), &[result, source], stream)
    })?;
    for (turn, [result, source]) in (0..).zip(&tiles) {
        device.sleep(PAUSE);
        let finished = mc2.query()?;
        ensure!(finished == turn, "{finished} turns had finished after {turn} commits");
        let data = pattern(turn.into(), TILE);
        compute.copy(source, &device.upload(&data)?)?;
        mc2.commit(&compute)?;
        let counted = poll(device, || Ok((mc2.query()? > turn).then_some(())))?;
        counted.with_context(|| format!("turn {turn} was committed, but never counted"))?;
        verify(result, &data, format_args!("turn {turn}"))?;
    }
    mc2.finish()?;
    stream.synchronize()?;
    journal.note("turns", TURNS)
}

/// Runs an all-reduce of `u64`. The copy engine has no 64-bit sum, so the AICPU computes it.
fn collective(ranks: Vec<Communicator>) -> Result<()> {
    let multiples = |factor: u64| Vec::from_iter((0..4096).map(|at| at * factor * 0x1_0000_0001));
    on_each(ranks, |comm, stream| {
        let data = comm.device().upload(&multiples(u64::from(comm.rank()) + 1))?;
        comm.all_reduce(&data, &data, ReduceOp::Sum, stream)?;
        stream.synchronize()?;
        verify(&data.cast()?, multiples(3).as_bytes(), "the sum")
    })
}
