//! Keeps the engine on one core while it passes from worker to worker.
//!
//! Linux wakes a thread on an idle core, because it cannot know that the waker is about to sleep.
//! The machine's state would then have to move to that core's cache at every switch. So a worker is
//! tied to its waker's core for the moment in which it wakes. If a call fails, that is only slower.

use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_setaffinity};

// The C library's, because that of `rustix` crashes under Valgrind.
unsafe extern "C" {
    safe fn sched_getcpu() -> std::ffi::c_int;
}

/// Where one thread may run.
pub struct Placement {
    thread: Pid,
    allowed: Box<CpuSet>,
    is_tied: bool,
}

impl Placement {
    /// Returns `None` if the calling thread has no choice of cores.
    pub fn of_this_thread() -> Option<Self> {
        let allowed = sched_getaffinity(None).ok().filter(|cores| cores.count() > 1)?.into();
        Some(Self { thread: gettid(), allowed, is_tied: false })
    }

    /// Makes the sleeping thread wake on the caller's core.
    pub fn tie_to_this_core(&mut self) {
        let (core, mut cores) = (sched_getcpu() as usize, CpuSet::new());
        if core < CpuSet::MAX_CPU && self.allowed.is_set(core) {
            cores.set(core);
            self.is_tied |= sched_setaffinity(Some(self.thread), &cores).is_ok();
        }
    }

    /// Lets the thread, which has woken, run on all of its cores again.
    pub fn release(&mut self) {
        if std::mem::take(&mut self.is_tied) {
            let _ = sched_setaffinity(Some(self.thread), &self.allowed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_tied_to_one_core_and_then_gets_all_of_its_own_back() {
        let cores = || sched_getaffinity(None).unwrap();
        let (before, mut placement) = (cores(), Placement::of_this_thread());
        placement.iter_mut().for_each(Placement::tie_to_this_core);
        assert_eq!(cores().count(), 1);
        placement.iter_mut().for_each(Placement::release);
        assert_eq!(cores(), before);
    }
}
