//! What host threads and task loaders report to the profiler.

use aicpu::runtime::profiler::Detail;
use aicpu::sim::Recorder;
use aicpu::{
    Communicator, Engine, NotifyIndex, Options, ReduceOp, Result, Soc, TaskKind, TaskLoader,
};
use serde_json::{Value, json};

use crate::rig::{Rig, calls, machine};

/// Runs `body` with profiling at `detail`. Returns all reports since the last call.
fn profile(rig: &Rig, detail: Detail, body: impl FnOnce()) -> Vec<Value> {
    if let Some(installation) = &rig.installation {
        // `ACL_PROF_ACL_API`, which asks for nothing of ours, and the two levels of task times.
        let switches = [0x1, 0x800, 0x2][detail as usize];
        return installation.profile(switches, body).as_array().unwrap().clone();
    }
    let backend = calls(&rig.runtime);
    let recorder = Recorder::of(&*backend).unwrap();
    recorder.set_detail(detail);
    body();
    recorder.set_detail(Detail::Off);
    let with_thread = |(os_thread, report): (u32, _)| {
        let mut object = json!(report);
        object["os_thread"] = os_thread.into();
        object
    };
    recorder.take().into_iter().map(with_thread).collect()
}

fn this_os_thread() -> u32 {
    let link = std::fs::read_link("/proc/thread-self").unwrap();
    link.file_name().unwrap().to_str().unwrap().parse().unwrap()
}

/// Queues a copy and a record on a master thread, and a wait and a reduction on another. Returns
/// what the task callback was told.
fn queue_four_tasks(comm: &Communicator) -> Result<Vec<TaskKind>> {
    let (device, stream, mut kinds) = (comm.device(), comm.device().stream()?, Vec::new());
    let (master, other) = (
        comm.threads().wrap(Engine::Cpu, &stream, 0)?,
        comm.threads().alloc(Engine::Cpu, &[1])?[0],
    );
    let (source, destination) = (device.upload(&[1.5_f32; 6])?, device.alloc(6)?);
    let mut context = comm.launch_context();
    context.set_task_callback(|task| {
        kinds.push(task.kind);
        Ok(())
    });
    context.copy(master, &destination, &source)?;
    context.record(master, other, NotifyIndex(0))?;
    context.wait(other, NotifyIndex(0))?;
    context.reduce(other, &destination, &source, ReduceOp::Max)?;
    drop(context);
    comm.threads().stream(other)?.synchronize().and(stream.synchronize())?;
    comm.threads().free(&[other]).map(|()| kinds)
}

/// Runs one round of a loader with this many workers, and returns their OS thread ids.
fn run_a_loader(comm: &Communicator, workers: usize) -> Result<Vec<u32>> {
    let (threads, mut ids) = (comm.threads().alloc(Engine::Cpu, &vec![0; workers])?, Vec::new());
    let mut loader = TaskLoader::new(comm);
    loader.set_profiler(|workers| {
        ids = workers.to_vec();
        Ok(())
    });
    loader.prepare(&threads, &[])?;
    loader.start().and_then(|()| loader.wait())?;
    drop(loader);
    Ok(ids)
}

on_both_backends! {
    fn a_host_threads_tasks_are_reported_with_their_operands(backend) {
        let rig = machine(Soc::A3, 3).on(backend);
        let (ranks, mut kinds) = (rig.create(&Options::default()), Vec::new());
        let reports = profile(&rig, Detail::Tasks, || kinds = queue_four_tasks(&ranks[1]).unwrap());
        let [TaskKind::Copy { destination, source, .. }, TaskKind::Record { notify_id }, ..] = kinds[..] else {
            panic!("{kinds:?}");
        };
        let transfer = |reduction| json!({"notify_id": 0, "source": source, "destination": destination, "bytes": 24, "reduction": reduction});
        let notify = json!({"notify_id": notify_id, "source": 0, "destination": 0, "bytes": 0, "reduction": null});
        let expected = [
            ("Memcpy", true, transfer(None)),
            ("Notify_Record", true, notify.clone()),
            ("Notify_Wait", false, notify),
            // `HCCL_DATA_TYPE_FP32` and `HCCL_REDUCE_MAX`
            ("Reduce_Inline", false, transfer(Some([4, 2]))),
        ];
        assert_eq!(reports.len(), 2 * expected.len());
        let (os_thread, mut last_end) = (this_os_thread(), 0);
        for (pair, (name, master, operands)) in reports.chunks(2).zip(expected) {
            let [begin, end] = ["begin", "end"].map(|field| pair[0][field].as_u64().unwrap());
            assert!(last_end <= begin && begin < end, "{pair:?}");
            last_end = end;
            assert_eq!(pair[0], json!({"kind": "queued", "os_thread": os_thread, "name": name, "master": master, "begin": begin, "end": end}));
            assert_eq!(pair[1], json!({"kind": "task", "os_thread": os_thread, "name": name, "time": end, "rank": 1, "ranks": 3, "operands": operands}));
        }
    }

    fn p6_a_loader_reports_its_workers_in_lists_of_25(backend) {
        let rig = machine(Soc::A3, 1).on(backend);
        let ranks = rig.create(&Options::default());
        for (workers, lengths) in [(25, &[25][..]), (27, &[25, 2])] {
            let mut ids = Vec::new();
            let reports = profile(&rig, Detail::Workers, || ids = run_a_loader(&ranks[0], workers).unwrap());
            assert!(reports.iter().all(|report| report["kind"] == "workers" && report["os_thread"] == this_os_thread()));
            let lists = Vec::from_iter(reports.iter().map(|report| report["ids"].as_array().unwrap().clone()));
            assert_eq!(Vec::from_iter(lists.iter().map(Vec::len)), lengths);
            assert_eq!(lists.concat(), ids);
        }
    }

    fn only_what_the_profiler_has_asked_for_is_reported(backend) {
        let rig = machine(Soc::A5, 1).on(backend);
        let ranks = rig.create(&Options::default());
        let work = || _ = (queue_four_tasks(&ranks[0]).unwrap(), run_a_loader(&ranks[0], 2).unwrap());
        for (detail, reports) in [(Detail::Tasks, 9), (Detail::Off, 0), (Detail::Workers, 1)] {
            // The recorder would keep a report that came before the start, or after the last stop.
            work();
            assert_eq!(profile(&rig, detail, work).len(), reports, "{detail:?}");
        }
    }
}

#[test]
fn a_runtime_that_is_opened_while_profiling_is_on_reports_too() {
    let installation = crate::c_libraries::Installation::start(&json!({}));
    let reports = installation.profile(0x20, || {
        let ranks = Communicator::create(
            &installation.runtime(),
            1,
            &aicpu::standard_kernel(),
            &Options::default(),
        );
        queue_four_tasks(&ranks.unwrap()[0]).unwrap();
    });
    assert_eq!(reports.as_array().unwrap().len(), 8);
}
