//! The checker's rules for memory: races, shared cache lines, and unwritten or freed bytes.

use std::ops::Range;

use super::finding::FindingKind;
use super::order::Checker;
use super::shadow::{Access, COMMIT_BYTES};
use crate::engine::{Caller, QueueKey};
use crate::hw::{AccessKind, Actor, Memory};

impl Checker {
    /// Describes an access to memory that `actor`, which has `index`, makes now.
    fn memory_access(&self, actor: Actor, index: usize, range: Range<u64>) -> Access {
        let access = self.access(index, range);
        let Actor::Kernel(stream) = actor else { return access };
        match self.names.ranks.get(stream) {
            Some(rank) => Access {
                actor_name: format!("the kernel of rank {rank}").into(),
                task: 0,
                by_kernel: true,
                ..access
            },
            None => Access { by_kernel: true, ..access },
        }
    }

    /// Checks an access inside the allocation at `start`, and adds it to that allocation's shadow.
    pub(super) fn check_access(
        &mut self,
        actor: Actor,
        mut kind: AccessKind,
        start: u64,
        range: Range<u64>,
    ) {
        let Some(index) = self.index(actor).filter(|_| !range.is_empty()) else { return };
        let (access, range) = (self.memory_access(actor, index, range.clone()), &range);
        // A stream polls in a kernel or a compute task. An MC2 program is ordered by its threshold.
        if kind == AccessKind::Poll && self.actors[index].is_stream {
            self.acquire(index, start, range);
        }
        let (shadow, clock) =
            (self.shadows.entry(start).or_default(), &mut self.actors[index].clock);
        let is_counter_sized = range.end - range.start == *COMMIT_BYTES.start();
        match (kind, actor) {
            (AccessKind::Poll | AccessKind::Signal, Actor::Queue(_)) => {
                shadow.counters.entry(range.start).or_default().confirmed = true
            }
            // On the hosted transport, the kernel polls MC2's counters and a copy sets them.
            (AccessKind::Poll, Actor::Kernel(_)) if is_counter_sized => {
                shadow.counters.entry(range.start).or_default().confirmed = true
            }
            (AccessKind::Write, Actor::Queue(_))
                if is_counter_sized
                    && shadow.counters.get(&range.start).is_some_and(|it| it.confirmed) =>
            {
                kind = AccessKind::Signal
            }
            // The host polls an MC2 counter with ordinary reads.
            (AccessKind::Read, Actor::Host(_)) if range.end - range.start <= 8 => {
                if let Some(counter) = shadow.counters.get(&range.start).filter(|it| it.confirmed) {
                    counter.raises.last().inspect(|(_, raised)| clock.join(raised));
                    kind = AccessKind::Poll;
                }
            }
            _ => {}
        }
        let reads = matches!(kind, AccessKind::Read | AccessKind::Poll);
        let race = match kind {
            AccessKind::Poll | AccessKind::Publish => None,
            _ => shadow.first_unordered(range, clock, kind == AccessKind::Write),
        };
        let shared_line = if reads || access.by_kernel {
            None
        } else {
            shadow.unordered_write_back(range, clock)
        };
        let unwritten = if reads { shadow.first_unwritten(range) } else { None };
        match kind {
            AccessKind::Read => shadow.note_read(&access, clock),
            AccessKind::Poll => {}
            AccessKind::Write | AccessKind::Signal => {
                shadow.note_write(range, Some(access.clone()))
            }
            AccessKind::Publish => shadow.note_write(range, None),
        }
        if let Some((other, other_verb)) = race {
            let [own, theirs] = [&access, &other].map(|access| self.names.extent(&access.range));
            let verb = if reads { "reads" } else { "writes" };
            let both = format!("{access} {verb} {own}, and {other} {other_verb} {theirs}");
            let is_load =
                if reads { access.by_kernel } else { other.by_kernel && other_verb == "reads" };
            let hint = if is_load {
                "; to wait for a write, use Launch::poll or join its thread"
            } else {
                ""
            };
            let message = format!("race: {both}, with nothing to order the two{hint}");
            self.report(FindingKind::Race, &[&access, &other], message);
        } else if let Some(store) = shared_line {
            self.report_shared_line(&store, &access);
        } else if let Some(at) = unwritten {
            let (own, at) = (self.names.extent(range), self.names.at(at));
            let message = format!("{access} reads {own}, but nothing has written the byte at {at}");
            self.report(FindingKind::UnwrittenRead, &[&access], message);
        }
    }

    /// Orders the actor `index`, which polls `range`, after the writes that it sees.
    fn acquire(&mut self, index: usize, start: u64, range: &Range<u64>) {
        let Some(shadow) = self.shadows.get_mut(&start) else { return };
        shadow.forget_reads(range, index);
        let clock = &mut self.actors[index].clock;
        let raised = shadow.counters.get(&range.start).and_then(|counter| counter.raises.last());
        raised.inspect(|(_, raised)| clock.join(raised));
        // No clock is kept for any other write, so all that its writer has done since counts too.
        for writer in
            Vec::from_iter(shadow.unordered_writes(range, clock).map(|write| write.step.actor))
        {
            let known = self.release(writer);
            self.actors[index].clock.join(&known);
        }
    }

    /// Checks the rest of the cache lines that a kernel's store to `range` writes back.
    pub(super) fn check_write_back(&mut self, stream: QueueKey, start: u64, range: Range<u64>) {
        let actor = Actor::Kernel(stream);
        let Some(index) = self.index(actor).filter(|_| !range.is_empty()) else { return };
        let store = self.memory_access(actor, index, range);
        let shadow = self.shadows.entry(start).or_default();
        if let Some(other) = shadow.note_write_back(&store, &self.actors[index].clock) {
            self.report_shared_line(&store, &other);
        }
    }

    fn report_shared_line(&mut self, store: &Access, other: &Access) {
        let [stored, written] = [store, other].map(|access| self.names.extent(&access.range));
        let message = format!(
            "{store} stores {stored}, and {other} writes {written} in the same cache line, with nothing to order the two: \
             the AICPU writes the whole line back, which can undo the other write"
        );
        self.report(FindingKind::SharedCacheLine, &[store, other], message);
    }

    /// Treats a small write as a possible MC2 commit, which orders whoever later waits for `value`.
    pub(super) fn release_counter(&mut self, actor: Actor, start: u64, address: u64, value: u16) {
        let Some(clock) = self.release_by(actor) else { return };
        let counter = self.shadows.entry(start).or_default().counters.entry(address).or_default();
        // Ordinary data could rise for ever, but a program polls a real counter long before this.
        if counter.raises.last().is_some_and(|&(last, _)| last >= value)
            || !counter.confirmed && counter.raises.len() >= 256
        {
            counter.raises.clear();
        }
        counter.raises.push((value, clock));
    }

    /// Reports an access outside every allocation, if its memory was freed recently.
    pub(super) fn check_freed(&mut self, memory: &Memory, actor: Actor, address: u64, len: u64) {
        if memory.was_freed(address)
            && let Some(index) = self.index(actor)
        {
            let access = self.memory_access(actor, index, address..address.saturating_add(len));
            let message = format!(
                "{access} uses {}, which have been freed",
                self.names.extent(&access.range)
            );
            self.report(FindingKind::UseAfterFree, &[&access], message);
        }
    }

    /// Checks that every access to an allocation happens before its free.
    pub(super) fn free(&mut self, device: usize, start: u64) {
        let Some(shadow) = self.shadows.remove(&start) else { return };
        self.see_halts(device);
        // A rank's thread may drop the last reference to a peer's buffer. What that thread has seen
        // counts for this check, but does not order the peer's host.
        let mut known = self.actors[device].clock.clone();
        known.join(&shadow.closed);
        if let Some(&last) = self.last_devices.get(&Caller::current()) {
            known.join(&self.actors[last].clock);
        }
        if let Some((access, _)) = shadow.first_unordered(&(start..u64::MAX), &known, true) {
            let message = format!(
                "the host of device {device} frees an allocation, but nothing orders that after {access}, which uses {}",
                self.names.extent(&access.range)
            );
            self.report(FindingKind::UseAfterFree, &[&access], message);
        }
    }
}
