//! A spinner on the terminal, which shows that a long run is making progress.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use aicpu::sim::VirtualNpu;
use indicatif::{HumanBytes, HumanCount, ProgressBar};

/// The time between updates. A shorter run shows nothing.
const INTERVAL: Duration = Duration::from_millis(400);

/// Shows the spinner while `run` runs.
pub fn with_spinner<T>(npu: Option<&VirtualNpu>, run: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            // The spinner draws nothing unless standard error is a terminal.
            let line = ProgressBar::new_spinner();
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let message = npu.map(VirtualNpu::statistics).map(|done| {
                    let (sqes, moved) = (HumanCount(done.sqes), HumanBytes(done.bytes_moved));
                    format!("{sqes} SQEs, {moved} moved")
                });
                line.set_message(message.unwrap_or("running".into()));
                line.tick();
            }
            line.finish_and_clear();
        });
        let _running = running;
        run()
    })
}
