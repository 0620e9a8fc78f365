//! What the probes share: small communicators, test data, and the error that skips a probe.

use std::fmt;
use std::time::Duration;

use aicpu::runtime::Runtime;
use aicpu::{Buffer, Communicator, Device, Options, Stream, Timeout};
use anyhow::{Result, bail, ensure};

pub const BYTES: usize = 1 << 20;
/// The time limit on anything that should happen at once.
pub const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The error of a probe that this machine cannot run. The probe is then skipped, not failed.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

/// The staging buffers are small, since others may be using the device.
pub fn options(limit: Duration) -> Options {
    Options::default().staging_bytes(4 * BYTES as u64).timeout(Timeout::after(limit))
}

pub fn create(runtime: &Runtime, ranks: u32, limit: Duration) -> Result<Vec<Communicator>> {
    Ok(Communicator::create(runtime, ranks, &aicpu::standard_kernel(), &options(limit))?)
}

pub fn on_each(
    ranks: Vec<Communicator>,
    body: impl Fn(&Communicator, &Stream) -> Result<()> + Sync,
) -> Result<()> {
    let run = |comm: &Communicator| {
        let stream = comm.device().stream()?;
        // Abort on failure. Otherwise dropping the stream would wait for work that may never end.
        body(comm, &stream).inspect_err(|error| comm.abort(error))
    };
    aicpu::run_ranks(ranks, run).map(drop)
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn zeros(device: &Device, len: usize) -> aicpu::Result<Buffer<u8>> {
    device.upload(&vec![0; len])
}

pub fn verify(buffer: &Buffer<u8>, expected: &[u8], what: impl fmt::Display) -> Result<()> {
    let found = buffer.to_vec()?;
    let mut wrong = (0..expected.len()).filter(|&at| found[at] != expected[at]);
    let Some(first) = wrong.next() else { return Ok(()) };
    bail!("{what}: {} of {} bytes are wrong, the first at {first}", 1 + wrong.count(), found.len())
}

pub fn require_two_devices(runtime: &Runtime) -> Result<()> {
    ensure!(runtime.device_count()? >= 2, Skip("it needs two devices, and there is one".into()));
    Ok(())
}
