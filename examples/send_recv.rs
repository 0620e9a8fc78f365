//! Sends a message with each protocol. Then it runs a ring, in which every rank sends and receives
//! in one group.

mod transport;

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Command, Executor, Options, Protocol, Result, Soc, TransferOptions, Transport};

fn main() -> Result {
    println!("{}", Executor::of(Command::Send));
    let npu = VirtualNpu::new(Config::new(Soc::A3, 3).check(true))?;
    let ranks = transport::create(
        &npu.runtime(),
        3,
        &aicpu::standard_kernel(),
        &Options::default().staging_bytes(1 << 16),
    )?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, rank, stream) = (comm.device(), comm.rank(), comm.device().stream()?);
        let (own, received) = (device.upload(&vec![rank; 100_000])?, device.alloc::<u32>(100_000)?);
        // Offload mode maps the user's buffers, which only the native transport can do.
        let offload = (comm.transport() == Transport::Native).then_some(Protocol::Offload);
        for protocol in [Protocol::OpBase, Protocol::Pipelined].into_iter().chain(offload) {
            let options = TransferOptions::default().protocol(protocol);
            match rank {
                0 => comm.send_with(&own, 1, options, &stream)?,
                1 => comm.recv_with(&received, 0, options, &stream)?,
                _ => {}
            }
        }
        let mut group = comm.group();
        group.send(&own, (rank + 1) % 3)?;
        group.recv(&received, (rank + 2) % 3)?;
        group.launch(&stream)?;
        stream.synchronize()?;
        received.slice(99_999..)?.to_vec()
    })?;
    assert_eq!(results.concat(), [2, 0, 1]);
    assert_eq!(npu.findings(), []);
    Ok(())
}
