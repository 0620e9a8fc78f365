//! Replays a named batch on the host, and a cached operator on the device.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Engine, LaunchMode, Options, ReduceOp, Result, Soc};
use example_kernel::launch_context::SplitCopy;

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A3, 1).check(true))?;
    let comm =
        transport::create(&npu.runtime(), 1, &fixtures::example_kernel(), &Options::default())?
            .remove(0);
    let (device, stream) = (comm.device(), comm.device().stream()?);

    let (thread, total) = (comm.threads().wrap(Engine::Cpu, &stream, 0)?, device.upload(&[0])?);
    let mut context = comm.launch_context();
    context.set_mode(LaunchMode::Batch, "add ten")?;
    context.reduce(thread, &total, &device.upload(&[10])?, ReduceOp::Sum)?;
    for _ in 0..3 {
        context.set_mode(LaunchMode::Eager, "add ten")?;
    }
    context.set_mode(LaunchMode::Reserved, "add ten")?;
    stream.synchronize()?;
    assert_eq!(total.to_vec()?, [30]);

    for value in [1.5, 2.5] {
        let (input, output) = (device.upload(&[value; 1000])?, device.alloc::<f32>(1000)?);
        comm.call(SplitCopy { input: input.arg(), output: output.arg() })
            .helpers(1)
            .launch(&stream)?;
        stream.synchronize()?;
        assert_eq!(output.to_vec()?, [value; 1000]);
    }
    comm.take_logs().iter().for_each(|log| println!("{}: {}", log.level, log.message));
    assert_eq!(npu.findings(), []);
    Ok(())
}
