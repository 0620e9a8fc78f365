//! Applies each of the hardware's events to the [`Checker`].

use super::order::Checker;
use super::shadow::COMMIT_BYTES;
use crate::hw::{Actor, Event, Labelled, Memory, Observer, Transfer};

impl Observer for Checker {
    fn observe(&mut self, event: &Event, memory: &Memory) {
        let allocation = |address, len| memory.find(address, len).map(|found| found.address());
        match *event {
            Event::QueueCreated(key, queue) => self.add_queue(key, queue),
            Event::QueueHalted(queue) => self.halt(queue),
            Event::QueueDestroyed(key) => self.remove_queue(key),
            Event::Submitted { actor, queue, tasks } => self.submit(actor, queue, tasks),
            Event::KernelReached { stream, line } => {
                if let Some(&index) = self.queues.get(stream) {
                    self.actors[index].source = Some(line.to_string().into());
                }
            }
            Event::Computing { queue, name } => {
                self.actors[self.queues[queue]].source = Some(name.into())
            }
            Event::SourceNamed { slot, line } => {
                _ = self.sources.insert(slot, line.to_string().into())
            }
            Event::TaskStarted { queue, slot } => self.start_task(queue, slot),
            Event::Released { queue, wqes } => self.check_wqes(queue, wqes),
            Event::ProgressSeen(actor, queue) => self.see_progress(actor, queue),
            Event::Recorded { queue, signal, notify } => self.record(queue, signal, notify),
            Event::Waited(actor, signal) => self.wait(actor, signal),
            Event::SignalReset(signal) => self.reset_signal(signal),
            Event::SignalDestroyed(signal) => self.destroy_signal(signal),
            Event::Accessed { actor, kind, address, len } => match allocation(address, len) {
                Some(start) => self.check_access(actor, kind, start, address..address + len),
                None => self.check_freed(memory, actor, address, len),
            },
            Event::WroteBack { stream, address, len } => {
                allocation(address, len)
                    .inspect(|&start| self.check_write_back(stream, start, address..address + len));
            }
            Event::Faulted { actor, address, len } => self.check_freed(memory, actor, address, len),
            Event::Stored { actor, address, len }
            | Event::Transferred(
                actor @ Actor::Queue(_),
                Transfer { destination: address, len, .. },
            ) if COMMIT_BYTES.contains(&len) => {
                let (mut value, start) = ([0; 2], allocation(address, len).unwrap_or(0));
                memory.read(address, &mut value);
                self.release_counter(actor, start, address, u16::from_le_bytes(value));
            }
            Event::CounterReached { queue, address, threshold } => {
                let shadow = allocation(address, 1).and_then(|start| self.shadows.get(&start));
                let commit =
                    shadow.and_then(|it| it.counters.get(&address)?.first_to_reach(threshold));
                commit.inspect(|clock| self.actors[self.queues[queue]].clock.join(clock));
            }
            // Processes agree on when to free by means that the checker cannot see, so closing an
            // import counts as ordered before the free.
            Event::ImportClosed { device, address } => {
                if let Some(start) = allocation(address, 1)
                    && let Some(clock) = self.release_by(Actor::Host(device))
                {
                    self.shadows.entry(start).or_default().closed.join(&clock);
                }
            }
            Event::Freed { device: Some(device), address, .. } => self.free(device, address),
            Event::Freed { device: None, address, .. } => _ = self.shadows.remove(&address),
            Event::TaskEnded { .. }
            | Event::Stored { .. }
            | Event::Transferred(..)
            | Event::Labelled { .. }
            | Event::Computed { .. }
            | Event::NoteQueued(_)
            | Event::Noted { .. }
            | Event::Transferring { .. }
            | Event::KernelWaited(..) => {}
        }
        // This comes last, so that a finding about a free still has the memory's name.
        self.names.observe(event);
        if let Event::Labelled { subject: Labelled::Queue(key), .. } = *event {
            self.actors[self.queues[key]].name = self.names.queues[key].clone();
        }
    }
}
