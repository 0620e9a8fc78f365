//! Operations in graphs, which the test captures through the stand-in libraries as a framework would.

use std::sync::Barrier;

use aicpu::{CauseKind, Communicator, Device, Options, ReduceOp, Result, Soc, Stream, Timeout};
use example_kernel::ring_all_gather::RingAllGather;
use script_kernel::Do;
use script_kernel::windows::MoveListed;

use crate::c_libraries::Installation;
use crate::experts::Case;
use crate::rig::{Backend, Rig, diagnosis, machine, pattern, scaled, script};

const RANKS: u32 = 2;

/// A stream of the program's, on the device that the thread last used.
struct Program<'a> {
    cann: &'a Installation,
    handle: u64,
    stream: Option<Stream>,
}

impl<'a> Program<'a> {
    fn new(rig: &'a Rig, device: &Device) -> Result<Self> {
        let (cann, mut handle) = (rig.installation.as_ref().unwrap(), 0);
        // Any call makes the device the thread's current one.
        drop(device.stream()?);
        cann.must("aclrtCreateStream", [&raw mut handle as u64, 0, 0]);
        // SAFETY: the stream is destroyed only after its wrapper has been dropped.
        let stream = Some(unsafe { device.borrow_stream(handle as _) }?);
        Ok(Self { cann, handle, stream })
    }

    fn stream(&self) -> &Stream {
        self.stream.as_ref().unwrap()
    }

    /// Captures what `queue` does, in the strictest mode.
    fn capture(&self, queue: impl FnOnce(&Stream) -> Result) -> Result<Graph<'_>> {
        let mut handle = 0;
        self.cann.must("aclmdlRICaptureBegin", [self.handle, 0, 0]);
        let queued = queue(self.stream());
        self.cann.must("aclmdlRICaptureEnd", [self.handle, &raw mut handle as u64, 0]);
        queued.map(|()| Graph { program: self, handle })
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        self.stream = None;
        self.cann.must("aclrtDestroyStreamForce", [self.handle, 0, 0]);
    }
}

struct Graph<'a> {
    program: &'a Program<'a>,
    handle: u64,
}

impl Graph<'_> {
    fn queue(&self) {
        self.program.cann.must("aclmdlRIExecuteAsync", [self.handle, self.program.handle, 0]);
    }

    fn replay(&self) -> Result {
        self.queue();
        self.program.stream().synchronize()
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        self.program.cann.must("aclmdlRIDestroy", [self.handle, 0, 0]);
    }
}

/// How a test makes its communicator.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Native,
    /// It is hosted, on an `HcclComm` of the program's.
    Adopted,
    /// It is hosted and owns its `HcclComm`, so it can free everything even after a failure.
    Hosted,
}

/// Runs `body` on each rank of a new communicator.
fn run(
    rig: &Rig,
    way: Way,
    (kernel, options): (aicpu::Kernel, Options),
    body: impl Fn(&Communicator, &Program) -> Result + Sync,
) {
    let (cann, mut hccl) = (rig.installation.as_ref().unwrap(), [0_u64; RANKS as usize]);
    if way != Way::Native {
        cann.add_hcomm();
    }
    let ranks = match way {
        Way::Native => Communicator::create(&rig.runtime, RANKS, &kernel, &options),
        Way::Hosted => aicpu::create_hosted(&rig.runtime, RANKS, &kernel, &options),
        Way::Adopted => {
            let devices = Vec::from_iter(0..RANKS);
            let arguments = [RANKS.into(), devices.as_ptr() as u64, hccl.as_mut_ptr() as u64];
            cann.must("aicpu_hcomm_HcclCommInitAll", arguments);
            let adopt = |(device, comm)| {
                let device = Device::open(&rig.runtime, device)?;
                // SAFETY: nothing else uses HCCL's communicator, which is destroyed last.
                unsafe { Communicator::adopt(&device, comm as _, &kernel, &options) }
            };
            (0..).zip(hccl).map(adopt).collect()
        }
    };
    std::thread::scope(|scope| {
        for comm in ranks.unwrap() {
            let body = &body;
            scope.spawn(move || body(&comm, &Program::new(rig, comm.device()).unwrap()).unwrap());
        }
    });
    for comm in hccl.into_iter().filter(|_| way == Way::Adopted) {
        cann.must("aicpu_hcomm_HcclCommDestroy", [comm, 0, 0]);
    }
}

fn rig(soc: Soc) -> Rig {
    machine(soc, RANKS).on(Backend::CLibraries)
}

/// Captures a user's all-gather and an all-reduce of its result, neither of which has been called.
fn replay_with_changing_data(soc: Soc, way: Way, options: Options, replays: u32) {
    const LEN: usize = 9;
    run(&rig(soc), way, (fixtures::example_kernel(), options), |comm, program| {
        let (device, own) = (comm.device(), comm.rank());
        let (input, output) = (device.alloc::<i32>(LEN)?, device.alloc::<i32>(2 * LEN)?);
        let graph = program.capture(|stream| {
            // Only the communicator keeps this buffer afterwards.
            let gathered = device.alloc(2 * LEN)?;
            let call = comm.call(RingAllGather { input: input.arg(), output: gathered.arg() });
            call.collective().peers([1 - own]).launch(stream)?;
            comm.all_reduce(&gathered, &output, ReduceOp::Sum, stream)
        })?;
        for step in 0..scaled(replays) {
            let blocks = [0, 1].map(|rank| pattern(2 * step + rank, LEN));
            input.write(&blocks[own as usize])?;
            graph.queue();
            let is_followed = step % 100 == 0;
            if is_followed {
                comm.all_reduce(&output, &output, ReduceOp::Sum, program.stream())?;
            }
            program.stream().synchronize()?;
            let times = if is_followed { 4 } else { 2 };
            let wanted = Vec::from_iter(blocks.concat().iter().map(|it| it.wrapping_mul(times)));
            assert_eq!(output.to_vec()?, wanted, "replay {step}");
        }
        Ok(())
    });
}

#[test]
fn a_users_kernel_is_replayed_on_the_native_transport() {
    replay_with_changing_data(Soc::A3, Way::Native, Options::default(), 1000);
    replay_with_changing_data(Soc::A5, Way::Native, Options::default().offload(true), 20);
}

#[test]
fn a_users_kernel_is_replayed_on_the_hosted_transport() {
    replay_with_changing_data(Soc::A3, Way::Adopted, Options::default(), 1000);
    replay_with_changing_data(Soc::A5, Way::Adopted, Options::default(), 20);
}

#[test]
fn dispatch_and_combine_follow_a_new_routing_at_each_replay() {
    for way in [Way::Native, Way::Hosted] {
        let kernel = (aicpu::standard_kernel(), Options::default());
        run(&rig(Soc::A3), way, kernel, |comm, program| {
            let cases = [0, 1, 2].map(|seed| Case::random(seed, &[9, 14]));
            let own = cases[0].buffers(comm, 46)?;
            let graph = program.capture(|stream| cases[0].queue(comm, &own, stream))?;
            cases.iter().try_for_each(|case| {
                case.set_routing(comm, &own)?;
                graph.replay()?;
                case.verify(comm, &own)
            })
        });
    }
}

#[test]
fn a_window_that_a_graph_uses_stays_registered() {
    let kernel = (fixtures::script_kernel(), Options::default());
    run(&rig(Soc::A3), Way::Native, kernel, |comm, program| {
        let (data, list) = (comm.device().upload(&[7])?, comm.device().upload(&[0, 0, 4])?);
        let (window, peer) = (comm.register(&comm.device().alloc(1)?)?, 1 - comm.rank());
        let args =
            MoveListed { window: window.arg(), data: data.arg(), list: list.arg(), peer, how: 0 };
        let graph = program.capture(|stream| {
            comm.call(args).peers([peer]).launch(stream)?;
            comm.barrier(stream)
        })?;
        let own = window.local().clone();
        assert_error!(window.deregister(), "a graph uses the window");
        graph.replay()?;
        assert_eq!(own.to_vec()?, [7]);
        Ok(())
    });
}

#[test]
fn a_kernel_that_fails_in_a_replay_fails_its_peers_replay() {
    for way in [Way::Native, Way::Hosted] {
        let is_hosted = way == Way::Hosted;
        let options = Options::default().timeout(Timeout::seconds(if is_hosted { 1 } else { 600 }));
        let captured = Barrier::new(2);
        run(&rig(Soc::A3), way, (fixtures::script_kernel(), options), |comm, program| {
            let step = [(Do::Fail, 0, 17, 0), (Do::WaitPeer, 0, 0, 0)][comm.rank() as usize];
            let graph = program.capture(|stream| script(comm, &[], &[step]).launch(stream))?;
            captured.wait();
            let found = diagnosis(graph.replay()).to_string();
            assert!(found.contains("in a graph"), "{found}");
            // A hosted rank cannot ask its peer.
            assert!(found.contains("17") || is_hosted && comm.rank() == 1, "{found}");
            assert!(graph.replay().is_err() && comm.status().is_err());
            Ok(())
        });
    }
}

#[test]
fn a_replay_without_its_peer_fails_at_the_timeout() {
    for way in [Way::Native, Way::Hosted] {
        let is_hosted = way == Way::Hosted;
        let (options, both) = (Options::default().timeout(Timeout::seconds(1)), Barrier::new(2));
        run(&rig(Soc::A2), way, (aicpu::standard_kernel(), options), |comm, program| {
            let data = comm.device().upload(&[1])?;
            let graph = program.capture(|on| comm.all_reduce(&data, &data, ReduceOp::Sum, on))?;
            both.wait();
            graph.replay()?;
            let failed = (comm.rank() == 0).then(|| graph.replay());
            both.wait();
            if let Some(found) = failed.map(diagnosis) {
                assert!(
                    found.to_string().contains("operation 1 (AllReduce in a graph)"),
                    "{found}"
                );
                assert!(
                    is_hosted
                        || (found.cause.kind, found.cause.ranks) == (CauseKind::Absent, vec![1])
                );
            }
            Ok(())
        });
    }
}

#[test]
fn a_graph_works_again_after_a_suspension() {
    let setup = (aicpu::standard_kernel(), Options::default());
    run(&rig(Soc::A3), Way::Native, setup, |comm, program| {
        let (input, output) = (comm.device().upload(&[comm.rank() + 1])?, comm.device().alloc(1)?);
        let graph = program.capture(|on| comm.all_reduce(&input, &output, ReduceOp::Sum, on))?;
        if comm.rank() == 0 {
            graph.queue();
        }
        comm.suspend();
        if comm.rank() == 0 {
            assert_error!(program.stream().synchronize(), "rank 0 is suspended");
        }
        comm.resume()?;
        graph.replay()?;
        assert_eq!(output.to_vec()?, [3]);
        Ok(())
    });
}

#[test]
fn what_cannot_be_captured_is_refused_by_name() {
    let setup = (aicpu::standard_kernel(), Options::default());
    run(&rig(Soc::A3), Way::Native, setup, |comm, program| {
        let (data, other) = (comm.device().upload(&[1, 2])?, comm.device().stream()?);
        let sum = |stream: &Stream| comm.all_reduce(&data, &data, ReduceOp::Sum, stream);
        sum(program.stream())?;
        let graph = program.capture(|stream| {
            assert_error!(stream.synchronize(), "being captured");
            assert_error!(sum(&other), "its operations must be captured too");
            let output = comm.device().alloc(2)?;
            let staged = aicpu::StagedAllToAll::new(comm, stream)?.run(&data, &output);
            assert_error!(staged, "the staged AlltoAll cannot be captured");
            let paced = aicpu::Mc2::coarse(comm, 1)?.around(stream, |_| sum(stream));
            assert_error!(paced, "MC2 counters pace cannot be captured");
            sum(stream)
        })?;
        graph.replay()?;
        assert_eq!(data.to_vec()?, [4, 8]);
        Ok(())
    });
}
