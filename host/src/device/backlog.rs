//! Runs a stream's host code in order, on an OS thread that exists only while there is some.

use std::collections::VecDeque;
use std::sync::Arc;

use super::sync::Monitor;
use super::watchdog::Participant;
use crate::runtime::Runtime;
use crate::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

/// The jobs that have not started, or `None` if there is no thread. Dropping it waits for them.
pub struct Backlog(Arc<Monitor<Option<VecDeque<Job>>>>);

impl Backlog {
    pub fn new(runtime: &Runtime) -> Self {
        Self(Arc::new(Monitor::new(runtime, None)))
    }

    /// Adds a job. If that needs a new thread, the thread becomes `participant`.
    pub fn push(&self, participant: Participant, job: impl FnOnce() + Send + 'static) -> Result {
        let has_thread = self.0.with(|jobs| {
            let has_thread = jobs.is_some();
            jobs.get_or_insert_default().push_back(Box::new(job));
            has_thread
        });
        if has_thread {
            return Ok(());
        }
        let shared = self.0.clone();
        let next = |jobs: &mut Option<VecDeque<Job>>| {
            jobs.take_if(|left| left.is_empty());
            jobs.as_mut()?.pop_front()
        };
        let serve = move || std::iter::from_fn(|| shared.update(next)).for_each(|job| job());
        let builder = std::thread::Builder::new().name("aicpu-compute".into());
        builder.spawn(|| participant.run(serve)).map(drop).map_err(|error| {
            self.0.update(Option::take);
            Error::Invalid(format!("the thread of a compute task cannot start: {error}"))
        })
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.0.wait(|jobs| jobs.is_none().then_some(()));
    }
}
