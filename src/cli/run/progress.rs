//! A line on the terminal that shows that a long run is moving.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use aicpu::sim::VirtualNpu;
use indicatif::{HumanBytes, HumanCount, ProgressBar};

/// A run that is shorter shows nothing.
const INTERVAL: Duration = Duration::from_millis(400);

pub fn shown<T>(npu: Option<&VirtualNpu>, run: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            // It draws only on a terminal.
            let line = ProgressBar::new_spinner();
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let done = npu.map(VirtualNpu::statistics);
                line.set_message(done.map_or("running".into(), |done| {
                    format!(
                        "{} SQEs, {} moved",
                        HumanCount(done.sqes),
                        HumanBytes(done.bytes_moved)
                    )
                }));
                line.tick();
            }
            line.finish_and_clear();
        });
        let _running = running;
        run()
    })
}
