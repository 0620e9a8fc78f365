//! Moves 4096 scattered blocks of a KV cache from one server to another, through a window and a
//! list in device memory. The kernel is `examples/kernel/src/kv_cache.rs`.

use std::time::Duration;

use aicpu::sim::{Config, Schedule, VirtualNpu};
use aicpu::{Communicator, Figures, LinkType, Options, Result, Soc};
use example_kernel::kv_cache::{ReceiveBlocks, SendBlocks};

const BLOCK_BYTES: usize = 32 << 10;
const BLOCK_WORDS: usize = BLOCK_BYTES / 4;
const CACHE_BLOCKS: usize = 5000;
const MOVED_BLOCKS: usize = 4096;

/// The blocks that a rank's allocator has given to the request.
fn block_table(rank: u32) -> Vec<usize> {
    let mut blocks = Vec::from_iter(0..CACHE_BLOCKS);
    fastrand::Rng::with_seed(rank.into()).shuffle(&mut blocks);
    blocks[..MOVED_BLOCKS].to_vec()
}

fn first_contents(rank: u32) -> Vec<u32> {
    Vec::from_iter((0..(CACHE_BLOCKS * BLOCK_WORDS) as u32).map(|word| 2 * word + rank))
}

fn main() -> Result {
    let config = Config::cluster(Soc::A5, &"2x1".parse().expect("it is a topology"));
    let npu = VirtualNpu::new(config.schedule(Schedule::Lockstep).check(true))?;
    let kernel = fixtures::example_kernel();
    let ranks = Communicator::create(&npu.runtime(), 2, &kernel, &Options::default())?;
    let moves = Vec::from_iter(block_table(1).into_iter().zip(block_table(0)));
    let results = aicpu::run_ranks(ranks, |comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let cache = comm.register(&device.upload(&first_contents(comm.rank()))?)?;
        let transfer = |moves: &[(usize, usize)]| -> Result<Duration> {
            let start = device.now();
            if comm.rank() == 0 {
                let item = |&(to, from)| [to, from, 1].map(|at: usize| (at * BLOCK_BYTES) as u64);
                let list = device.upload(&Vec::from_iter(moves.iter().flat_map(item)))?;
                let args = SendBlocks { cache: cache.arg(), list: list.arg(), peer: 1 };
                comm.call(args).peers([1]).launch(&stream)?;
            } else {
                comm.call(ReceiveBlocks { peer: 0 }).peers([0]).launch(&stream)?;
            }
            stream.synchronize().map(|()| device.now() - start)
        };
        // The first launch connects the channel.
        transfer(&[])?;
        Ok((transfer(&moves)?, cache.local().to_vec()?))
    })?;
    let (times, caches): (Vec<_>, Vec<_>) = results.into_iter().unzip();

    let mut expected = first_contents(1);
    for (to, from) in moves {
        let sent = &caches[0][from * BLOCK_WORDS..][..BLOCK_WORDS];
        expected[to * BLOCK_WORDS..][..BLOCK_WORDS].copy_from_slice(sent);
    }
    assert!(caches[1] == expected);
    assert_eq!(npu.findings(), []);

    let micros = times[0].max(times[1]).as_secs_f64() * 1e6;
    let link_micros = (MOVED_BLOCKS * BLOCK_BYTES) as f64
        / Figures::new(Soc::A5, LinkType::Ub).network_gbps
        / 1e3;
    let ratio = micros / link_micros;
    println!("{micros:.0} us of modelled time, {ratio:.2} times the link's {link_micros:.0} us");
    assert!(ratio <= 1.3);
    Ok(())
}
