//! The deprecated functions still do their work.
#![allow(deprecated)]

use aicpu::{Communicator, Kernel, LoadMode, Options, Runtime, Soc, Timeout};

use crate::rig::{Backend, diagnosis, machine};

fn barrier(runtime: &Runtime) -> aicpu::Result {
    let kernel = Kernel::new("copy", aicpu::standard_kernel().bytes().to_vec())?;
    let options = Options::default().timeout(Timeout::seconds(1));
    let ranks = Communicator::create(runtime, 2, &kernel, &options)?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let stream = comm.device().stream()?;
        comm.barrier(&stream).and_then(|()| stream.synchronize())
    });
    results.map(drop)
}

#[test]
fn cann_with_opens_an_installation() {
    let rig = machine(Soc::A3, 2).on(Backend::CLibraries);
    let root = rig.installation.as_ref().unwrap().root.path();
    assert_eq!(barrier(&Runtime::cann_with(Some(root), LoadMode::Memory).unwrap()).ok(), Some(()));
}

#[test]
fn tamper_drops_entries() {
    let npu = machine(Soc::A3, 2).direct().into_npu();
    npu.tamper(|device, sqe| (device == 0).then_some(sqe));
    assert_eq!(diagnosis(barrier(&npu.runtime())).waits[0].rank, 0);
}
