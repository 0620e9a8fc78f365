//! Compares the model of time with closed formulas.

use std::collections::BTreeSet;
use std::time::Duration;

use aicpu::runtime::{DeviceId, Side, StreamTask};
use aicpu::sim::{Config, Schedule, VirtualNpu};
use aicpu::{
    Algorithm, Buffer, Collective, Communicator, Engine, Figures, LinkType, Options, ReduceOp,
    Result, Soc, Stream,
};
use example_kernel::ring_all_gather::RingAllGather;
use script_kernel::Do;

use crate::rig::{Step, calls, script};

/// Figures that are round and all different. Writing an entry takes no time.
fn figures() -> Figures {
    let mut figures = Figures::new(Soc::A3, LinkType::Hccs);
    (figures.launch_us, figures.issue_us, figures.task_us) = (7.0, 0.0, 0.5);
    (figures.copy_us, figures.copy_gbps, figures.reduce_gbps) = (1.0, 400.0, 400.0);
    (figures.mesh_us, figures.mesh_gbps) = (2.0, 40.0);
    (figures.network_us, figures.network_gbps) = (6.0, 10.0);
    figures
}

fn config(soc: Soc, servers: &str) -> Config {
    Config::cluster(soc, &servers.parse().unwrap()).schedule(Schedule::Lockstep)
}

/// Each rank runs `operation` on a symbolic input of `len` elements: once to connect, and once more
/// from a common start. Returns the modelled microseconds of the second run.
fn time(
    config: Config,
    (kernel, options): (aicpu::Kernel, Options),
    len: usize,
    operation: impl Fn(&Communicator, &Buffer<i32>, &Stream) -> Result + Sync,
) -> f64 {
    let npu = VirtualNpu::new(config).unwrap();
    let runtime = npu.runtime();
    let ranks = Communicator::create(&runtime, runtime.device_count().unwrap(), &kernel, &options);
    let times = aicpu::run_ranks(ranks.unwrap(), |comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let input = device.alloc(len)?;
        npu.symbolic_input(comm.rank(), &input);
        operation(comm, &input, &stream).and(stream.synchronize())?;
        device.sleep(Duration::from_secs(100) - device.now());
        let start = device.now();
        operation(comm, &input, &stream).and(stream.synchronize()).map(|()| device.now() - start)
    });
    times.unwrap().into_iter().max().unwrap().as_nanos() as f64 / 1e3
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} us, not {expected}");
}

const MEGABYTE: usize = 250_000;
/// The time of the host's record, the launch, the wait for `go`, and the record of `done`.
const LAUNCH_OVERHEAD: f64 = 0.5 + 7.0 + 0.5 + 0.5;

#[test]
fn a_ring_takes_its_steps_at_the_pace_of_its_links() {
    for (servers, ranks, link) in
        [("4", 4, 2.0 + 25.0), ("7", 7, 2.0 + 25.0), ("5x1", 5, 6.0 + 100.0)]
    {
        let kernel = (fixtures::example_kernel(), Options::default());
        let found = time(
            config(Soc::A5, servers).figures(figures()),
            kernel,
            MEGABYTE,
            |comm, input, stream| {
                let output = comm.device().alloc(ranks as usize * MEGABYTE)?;
                let call = comm.call(RingAllGather { input: input.arg(), output: output.arg() });
                call.peers([1, ranks - 1].map(|ahead| (comm.rank() + ahead) % ranks)).launch(stream)
            },
        );
        let copy = 1.0 + 2.5;
        assert_near(
            found,
            LAUNCH_OVERHEAD + copy + f64::from(ranks - 1) * (4.0 * 0.5 + link + copy),
            1e-4,
        );
    }
}

#[test]
fn a_mesh_reads_from_all_peers_at_once() {
    let options = Options::default().algorithm(Algorithm::OneShot).offload(true);
    let found = time(
        config(Soc::A3, "8").figures(figures()),
        (aicpu::standard_kernel(), options),
        100 * MEGABYTE,
        |comm, input, stream| comm.all_gather(input, &comm.device().alloc(800 * MEGABYTE)?, stream),
    );
    // The terms are a tree of depth 3 to start the 7 helpers and one to join them, 4 notify tasks,
    // and one transfer. The rank copies its own block meanwhile.
    assert_near(found, LAUNCH_OVERHEAD + (2.0 * 3.0 + 4.0) * 0.5 + 2502.0, 1e-4);
}

/// Rank 0 writes its input to each of `peers` from a separate thread, and they copy it out of their
/// staging buffers.
fn fan_out(comm: &Communicator, peers: &[u64], data: &Buffer<i32>, stream: &Stream) -> Result {
    let mut steps: Vec<Step> = Vec::new();
    if comm.rank() == 0 {
        let threads = comm.threads().acquire(Engine::Aicpu, peers.len(), 1)?;
        for (number, (thread, &peer)) in (0..).zip(threads.iter().map(|thread| thread.0).zip(peers))
        {
            steps.extend([
                (Do::Record, 0, thread, 0),
                (Do::Wait, thread, 0, 0),
                (Do::WaitPeer, thread, peer, 0),
            ]);
            steps.extend([(Do::WriteNotify, thread, peer, 0), (Do::Record, thread, 0, number)]);
        }
        steps.extend((0..peers.len() as u64).map(|number| (Do::Wait, 0, number, 0)));
    } else if peers.contains(&comm.rank().into()) {
        steps.extend([(Do::RecordPeer, 0, 0, 0), (Do::WaitPeer, 0, 0, 1), (Do::Unstage, 0, 0, 0)]);
    }
    script(comm, &[data], &steps).notifies(16).launch(stream)
}

fn time_of_fan_out(config: Config, peers: &[u64], len: usize) -> f64 {
    let kernel = (fixtures::script_kernel(), Options::default());
    time(config, kernel, len, |comm, data, stream| fan_out(comm, peers, data, stream))
}

#[test]
fn transfers_share_a_ports_bandwidth_but_mesh_links_are_independent() {
    let cluster = || config(Soc::A5, "2x4").figures(figures());
    for (config, peers, transfer) in [
        (cluster(), &[1, 2, 3][..], 2500.0),
        (cluster().link(LinkType::Pcie), &[1, 2, 3], 7500.0),
        (cluster(), &[4], 10_000.0),
        (cluster(), &[1, 4, 5, 6], 30_000.0),
    ] {
        assert_near(time_of_fan_out(config, peers, 100 * MEGABYTE), transfer + 251.0 + 15.0, 2e-3);
    }
}

#[test]
fn the_time_to_write_each_entry_is_modelled() {
    let with = |issue_us| {
        let mut figures = figures();
        figures.issue_us = issue_us;
        let kernel = (fixtures::script_kernel(), Options::default());
        time(config(Soc::A5, "1").figures(figures), kernel, 2, |comm, data, stream| {
            script(comm, &[&data.slice(..1)?, &data.slice(1..)?], &[(Do::Copy, 0, 0, 1); 20])
                .launch(stream)
        })
    };
    assert_near(with(3.0) - with(0.0), 22.0 * 3.0, 1e-6);
}

#[test]
fn the_defaults_come_near_the_published_scatter() {
    const FINAL_JOIN_US: f64 = 1.0;
    let peers = Vec::from_iter(1..16);
    for (bytes, published) in [(512 << 10, 38.0), (400 << 20, 1160.0), (512 << 20, 1460.0)] {
        let found = time_of_fan_out(config(Soc::A5, "2x8"), &peers, bytes / 16 / 4);
        // The published kernel is in C, so its launch does not join the threads a second time.
        assert_near(found - FINAL_JOIN_US, published, 0.05);
    }
}

#[test]
fn the_automatic_choice_is_near_the_fastest_algorithm() {
    use Collective::{AllGather, AllReduce, AllToAll, Broadcast, Reduce, ReduceScatter, Scatter};
    let machines = [(Soc::A5, "2x4"), (Soc::A2, "4+2"), (Soc::A3, "3x2"), (Soc::A5, "4")];
    let mut winners = BTreeSet::new();
    for (soc, servers) in machines.into_iter().take(crate::rig::scaled(4) as usize) {
        for collective in
            [AllReduce, ReduceScatter, AllGather, Broadcast, Reduce, Scatter, AllToAll]
        {
            for len in [192, 3 << 18, 3 << 24] {
                let with = |options: Options| {
                    let kernel = (aicpu::standard_kernel(), options);
                    time(config(soc, servers), kernel, len, |comm, whole, stream| {
                        let block = whole.slice(..len / comm.ranks() as usize)?;
                        let new = |len| comm.device().alloc(len);
                        match collective {
                            AllReduce => comm.all_reduce(whole, whole, ReduceOp::Sum, stream),
                            Reduce => comm.reduce(whole, Some(whole), ReduceOp::Sum, 1, stream),
                            ReduceScatter => comm.reduce_scatter(
                                whole,
                                &new(block.len())?,
                                ReduceOp::Sum,
                                stream,
                            ),
                            AllGather => comm.all_gather(&block, &new(len)?, stream),
                            Broadcast => comm.broadcast(whole, 1, stream),
                            Scatter => comm.scatter(Some(whole), &new(block.len())?, 1, stream),
                            _ => comm.all_to_all(whole, &new(len)?, stream),
                        }
                    })
                };
                let timed = |&algorithm| (with(Options::default().algorithm(algorithm)), algorithm);
                let times = Vec::from_iter(collective.algorithms().iter().map(timed));
                let (best, winner) = *times.iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
                let chosen = with(Options::default());
                let case = format!("{soc:?} {servers}, {collective} of {len}");
                assert!(chosen <= 1.1 * best, "{case}: {chosen} us, among {times:?}");
                winners.insert(winner);
            }
        }
    }
    // Under an emulator there is only the first machine, on which `two-axis` never wins.
    let uses_two_routes = |winner| matches!(winner, &Algorithm::TwoAxis | &Algorithm::Hybrid);
    assert!(
        winners.contains(&Algorithm::OneShot) && winners.iter().any(uses_two_routes),
        "{winners:?}"
    );
}

#[test]
fn the_critical_path_covers_the_run_and_names_the_slow_layer() {
    let npu = VirtualNpu::new(config(Soc::A5, "2x2").figures(figures()).trace(true)).unwrap();
    let ranks =
        Communicator::create(&npu.runtime(), 4, &fixtures::script_kernel(), &Options::default());
    aicpu::run_ranks(ranks.unwrap(), |comm| {
        let (data, stream) = (comm.device().upload(&vec![1; MEGABYTE])?, comm.device().stream()?);
        fan_out(comm, &[1, 3], &data, &stream).and(stream.synchronize())
    })
    .unwrap();
    let summary = npu.summary();
    let path = &summary.critical_path;
    assert!(
        path.windows(2)
            .all(|pair| (pair[0].start_us + pair[0].duration_us - pair[1].start_us).abs() < 1e-6)
    );
    let moves =
        path.iter().filter(|step| step.what.contains("transfers") || step.what.contains("copies"));
    let moves =
        Vec::from_iter(moves.map(|step| (step.device, step.what.as_str(), step.duration_us)));
    assert_eq!(
        moves,
        [(0, "transfers between servers over ub", 106.0), (3, "copies inside a device", 3.5)]
    );
    assert!(
        path.iter().any(|step| step.what.contains("launch") && step.duration_us == 7.0),
        "{summary}"
    );
    let links = Vec::from_iter(
        summary.links.iter().map(|link| (link.layer, link.from, link.to, link.bytes, link.busy_us)),
    );
    assert_eq!(
        links,
        [
            (1, Some(0), None, 1_000_000, 100.0),
            (1, None, Some(3), 1_000_000, 100.0),
            (0, Some(0), Some(1), 1_000_000, 25.0)
        ]
    );
}

#[test]
fn timing_events_give_modelled_time_to_other_processes() {
    let npu = VirtualNpu::new(Config::new(Soc::A5, 2).figures(figures())).unwrap();
    let (server, root) = (npu.serve().unwrap(), aicpu::RootInfo::new().unwrap());
    let rank = |rank: u32| {
        let (runtime, id) = (aicpu::sim::connect(&server.address(), None).unwrap(), DeviceId(rank));
        let device = aicpu::Device::open(&runtime, rank).unwrap();
        let join = aicpu::Join::root_info(&root, rank, 2);
        let comm =
            Communicator::join(&device, join, &aicpu::standard_kernel(), &Options::default())
                .unwrap();
        comm.barrier(&device.stream().unwrap()).unwrap();
        let runtime = calls(&runtime);
        let stream = runtime.create_stream(id, Side::Host).unwrap();
        let data = device.alloc::<i32>(20 * MEGABYTE).unwrap();
        let [start, end] = [(); 2].map(|()| runtime.create_timing_event(id).unwrap());
        assert_error!(runtime.elapsed(id, start, end), "not been recorded");
        let copy = StreamTask::Copy {
            destination: data.address(),
            source: data.address() + 10_000_000,
            bytes: 10_000_000,
            reduce: None,
        };
        std::thread::sleep(Duration::from_millis(20 * u64::from(rank)));
        for task in [StreamTask::RecordEvent(start), copy, StreamTask::RecordEvent(end)] {
            runtime.enqueue(id, stream, task).unwrap();
        }
        runtime.synchronize(id, stream, None).unwrap();
        runtime.elapsed(id, start, end).unwrap()
    };
    let times = std::thread::scope(|scope| {
        [0, 1].map(|number| scope.spawn(move || rank(number))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(times, [Duration::from_nanos(26_500); 2]);
}
