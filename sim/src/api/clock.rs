//! The virtual clock, as a process's threads read it and wait on it.

use std::time::Duration;

use aicpu_runtime::calls::Clock;
use slotmap::KeyData;

use super::call::handle;
use super::process::Process;
use crate::engine::{Engine, nanos};

impl Clock for Process {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.machine().engine.agenda.now())
    }

    fn park(&self, token: u64, limit: Option<Duration>) {
        Engine::park(&mut self.machine(), token, limit.map(nanos));
    }

    fn unpark(&self, token: u64) {
        self.machine().engine.unpark(token);
    }

    fn enrol(&self) -> u64 {
        handle(self.machine().engine.register())
    }

    fn enter(&self, participant: u64) {
        Engine::enter(&mut self.machine(), KeyData::from_ffi(participant).into());
    }

    fn leave(&self, participant: u64) {
        self.machine().engine.leave(KeyData::from_ffi(participant).into());
    }
}
