//! Creates host and AICPU threads (HCCL's name for a stream with its notifies), adds notifies to
//! one, and orders the tasks of two with a notify.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Engine, NotifyIndex, Options, Result, Soc};

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A5, 1).check(true))?;
    let comm =
        transport::create(&npu.runtime(), 1, &aicpu::standard_kernel(), &Options::default())?
            .remove(0);
    let (device, threads) = (comm.device(), comm.threads());

    let aicpu = threads.alloc(Engine::Aicpu, &[2])?[0];
    threads.supplement(aicpu, 3)?;
    println!("the AICPU thread has {} notifies", threads.notifies(aicpu)?);

    let stream = device.stream()?;
    let (master, worker) =
        (threads.wrap(Engine::Cpu, &stream, 1)?, threads.alloc(Engine::Cpu, &[0])?[0]);
    let (source, middle, result) = (device.upload(&[1, 2, 3])?, device.alloc(3)?, device.alloc(3)?);
    let mut context = comm.launch_context();
    context.wait(master, NotifyIndex(0))?;
    context.copy(master, &result, &middle)?;
    context.copy(worker, &middle, &source)?;
    context.record(worker, master, NotifyIndex(0))?;
    stream.synchronize()?;
    assert_eq!(result.to_vec()?, [1, 2, 3]);

    threads.free(&[aicpu, worker])?;
    println!("after the free: {}", threads.notifies(aicpu).unwrap_err());
    assert_eq!(npu.findings(), []);
    Ok(())
}
