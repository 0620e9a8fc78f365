//! Sends a message with each protocol. Then it runs a ring, in which every rank sends and receives
//! in one group.

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Command, Communicator, Executor, Options, Protocol, Result, Soc, TransferOptions};

fn main() -> Result {
    println!("{}", Executor::of(Command::Send));
    let npu = VirtualNpu::new(Config::new(Soc::A3, 3))?;
    let ranks = Communicator::create(
        &npu.runtime(),
        3,
        &aicpu::standard_kernel(),
        &Options::default().staging_bytes(1 << 16),
    )?;
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, rank, stream) = (comm.device(), comm.rank(), comm.device().stream()?);
        let (own, received) = (device.upload(&vec![rank; 100_000])?, device.alloc::<u32>(100_000)?);
        for protocol in [Protocol::OpBase, Protocol::Pipelined, Protocol::Offload] {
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
    Ok(())
}
