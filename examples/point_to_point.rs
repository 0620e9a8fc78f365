//! Sends a message with a custom operator, whose kernel is `examples/kernel/src/point_to_point.rs`.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Options, Result, Soc};
use example_kernel::point_to_point::Message;

fn main() -> Result {
    let npu = VirtualNpu::new(Config::new(Soc::A3, 2).check(true))?;
    let options = Options::default().staging_bytes(1024);
    let ranks = transport::create(&npu.runtime(), 2, &fixtures::example_kernel(), &options)?;
    let sent = Vec::from_iter((0..1000_u16).map(f32::from));
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, peer, sending) = (comm.device(), 1 - comm.rank(), comm.rank() == 0);
        let data = if sending { device.upload(&sent)? } else { device.alloc(sent.len())? };
        let stream = device.stream()?;
        comm.call(Message { data: data.arg(), peer, sending }).peers([peer]).launch(&stream)?;
        stream.synchronize()?;
        data.to_vec()
    })?;
    assert_eq!((&results[1], npu.findings()), (&sent, Vec::new()));
    Ok(())
}
