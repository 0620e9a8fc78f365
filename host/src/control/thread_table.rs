//! One rank's threads, by id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_shared::control::{CloseThreads, OPERATOR_THREADS, THREAD_SLOTS};

use super::thread::{Owner, Queue, Thread};
use super::{Context, StreamType, Tables};
use crate::device::{Notify, Port};
use crate::runtime::Side;
use crate::{Error, Result, Stream, ThreadId, require};

const MAIN_NOTIFIES: u32 = 8;
/// A collective's helper needs one to be started, and one for each of up to five that it joins.
const HELPER_NOTIFIES: u32 = 6;

pub struct ThreadTable {
    /// By their slots in the kernel's table.
    threads: BTreeMap<usize, Thread>,
    /// The UB ports on which every thread with a ring has a jetty.
    ports: Vec<Port>,
}

fn new_id(slot: usize) -> ThreadId {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    ThreadId::new(SERIAL.fetch_add(1, Ordering::Relaxed), slot)
}

impl ThreadTable {
    /// Creates a table with only the main thread.
    pub fn new(context: &Context) -> Result<Self> {
        let mut table = Self { threads: BTreeMap::new(), ports: Vec::new() };
        table.ensure_helpers(context, 0)?;
        Ok(table)
    }

    /// Creates those of the main thread and the first `helpers` helpers that are missing.
    pub fn ensure_helpers(&mut self, context: &Context, helpers: usize) -> Result {
        require!(
            helpers < OPERATOR_THREADS,
            "a kernel can have {} helper threads, not {helpers}",
            OPERATOR_THREADS - 1
        );
        let missing = (0..=helpers).filter(|slot| !self.threads.contains_key(slot));
        let threads = missing.map(|slot| {
            let notifies = if slot == 0 { MAIN_NOTIFIES } else { HELPER_NOTIFIES };
            let queue = Queue::new(context, StreamType::Device, notifies)?;
            Thread::new(&context.device, new_id(slot), Owner::Operators, queue, notifies)
        });
        self.save(context, threads.collect::<Result<_>>()?).map(drop)
    }

    pub fn create(
        &mut self,
        context: &Context,
        stream_type: StreamType,
        owner: Owner,
        notifies: &[u32],
    ) -> Result<Vec<ThreadId>> {
        let queues =
            notifies.iter().map(|&count| Ok((Queue::new(context, stream_type, count)?, count)));
        self.add(context, owner, queues.collect::<Result<_>>()?)
    }

    pub fn wrap(&mut self, context: &Context, stream: &Stream, notifies: u32) -> Result<ThreadId> {
        Ok(self.add(context, Owner::Master, vec![(Queue::Host(stream.clone()), notifies)])?[0])
    }

    /// Makes a thread of each queue. Slots cannot run out, as there are more than a device has
    /// streams.
    fn add(
        &mut self,
        context: &Context,
        owner: Owner,
        queues: Vec<(Queue, u32)>,
    ) -> Result<Vec<ThreadId>> {
        let free = (OPERATOR_THREADS..THREAD_SLOTS).filter(|slot| !self.threads.contains_key(slot));
        let threads = queues.into_iter().zip(free).map(|((queue, count), slot)| {
            Thread::new(&context.device, new_id(slot), owner, queue, count)
        });
        self.save(context, threads.collect::<Result<_>>()?)
    }

    /// Stores new threads, and opens the AICPU threads among them. After an error none is stored.
    fn save(&mut self, context: &Context, threads: Vec<Thread>) -> Result<Vec<ThreadId>> {
        let ids = Vec::from_iter(threads.iter().map(|thread| thread.id));
        let on_device = Vec::from_iter(
            threads.iter().filter(|thread| thread.side() == Side::Device).map(|thread| thread.id),
        );
        self.threads.extend(threads.into_iter().map(|thread| (thread.id.slot(), thread)));
        self.open(context, &on_device)
            .inspect_err(|_| self.threads.retain(|_, thread| !ids.contains(&thread.id)))?;
        Ok(ids)
    }

    /// Opens those of these threads that are not open in the kernel: all of them, or none.
    pub fn open(&mut self, context: &Context, ids: &[ThreadId]) -> Result {
        let lacking = Vec::from_iter(
            ids.iter().copied().filter(|&id| self.get(id).is_ok_and(|thread| !thread.is_open())),
        );
        let opened = lacking.iter().try_for_each(|&id| self.get_mut(id)?.open(context));
        let opened = opened.and_then(|()| self.add_jetties(context, &lacking, &self.ports.clone()));
        opened.or_else(|error| self.close(context, &lacking).and(Err(error)))
    }

    /// Gives every thread with a ring, now and later, a jetty on each of `ports`. The list only grows.
    pub fn use_ports(&mut self, context: &Context, ports: Vec<Port>) -> Result {
        if ports.len() > self.ports.len() {
            self.add_jetties(context, &self.ids(), &ports)?;
            self.ports = ports;
        }
        Ok(())
    }

    fn ids(&self) -> Vec<ThreadId> {
        self.threads.values().map(|thread| thread.id).collect()
    }

    /// Creates the jetties that these threads lack, and tells the kernel. After an error, the next
    /// call goes on from there.
    fn add_jetties(&mut self, context: &Context, ids: &[ThreadId], ports: &[Port]) -> Result {
        let mut new = Vec::new();
        for &id in ids {
            if let Thread { queue: Queue::Device(_), jetties, .. } = self.get_mut(id)? {
                jetties.complete(id, ports)?;
                new.extend(&jetties.untold);
            }
        }
        context.connect(&new, &[])?;
        ids.iter().try_for_each(|&id| self.get_mut(id).map(|it| it.jetties.untold.clear()))
    }

    fn close(&mut self, context: &Context, ids: &[ThreadId]) -> Result {
        let words = Vec::from_iter(
            ids.iter().filter(|&&id| self.get(id).is_ok_and(Thread::is_open)).map(|id| id.0),
        );
        if !words.is_empty() {
            let tables = Tables { words: &words, ..Tables::default() };
            context.control_with((&CloseThreads {}).into(), tables)?;
        }
        ids.iter().try_for_each(|&id| self.get_mut(id).map(Thread::mark_closed))
    }

    /// Closes and removes threads. The caller drops them outside the lock, since dropping a stream
    /// may wait.
    pub fn remove(&mut self, context: &Context, ids: &[ThreadId]) -> Result<Vec<Thread>> {
        self.close(context, ids)?;
        Ok(ids.iter().filter_map(|id| self.threads.remove(&id.slot())).collect())
    }

    pub fn get(&self, id: ThreadId) -> Result<&Thread> {
        self.threads
            .get(&id.slot())
            .filter(|thread| thread.id == id)
            .ok_or(Error::UnknownThread(id))
    }

    pub fn get_mut(&mut self, id: ThreadId) -> Result<&mut Thread> {
        self.threads
            .get_mut(&id.slot())
            .filter(|thread| thread.id == id)
            .ok_or(Error::UnknownThread(id))
    }

    /// The threads of `owner`, oldest first.
    pub fn owned_by(&self, owner: Owner) -> impl Iterator<Item = ThreadId> + use<> {
        let owned = self.threads.values().filter(|thread| thread.owner == owner);
        BTreeSet::from_iter(owned.map(|thread| thread.id)).into_iter()
    }

    /// The master thread that wraps `stream`, if there is one.
    pub fn wrapping(&self, stream: &Stream) -> Option<ThreadId> {
        let wraps =
            |queue: &Queue| matches!(queue, Queue::Host(own) if own.is(&stream.downgrade()));
        let mut masters = self.threads.values().filter(|thread| thread.owner == Owner::Master);
        masters.find(|thread| wraps(&thread.queue)).map(|thread| thread.id)
    }

    /// How many threads count against the communicator's quota, and how many notifies they have.
    pub fn acquired(&self) -> (usize, u64) {
        let acquired = self
            .threads
            .values()
            .filter(|thread| matches!(thread.owner, Owner::Pool(_) | Owner::Master));
        acquired.fold((0, 0), |(threads, notifies), thread| {
            (threads + 1, notifies + u64::from(thread.ordinary_notifies()))
        })
    }

    pub fn all_notifies(&self) -> impl Iterator<Item = Arc<Notify>> {
        self.threads
            .values()
            .flat_map(|thread| thread.notifies.iter().chain(&thread.joined).cloned())
    }

    pub fn host_streams(&self) -> Vec<Stream> {
        self.threads.values().filter_map(|thread| thread.host_stream().ok()).collect()
    }

    pub fn stop_queues(&self) {
        for thread in self.threads.values() {
            if let Queue::Device(stream) = &thread.queue {
                stream.device.release(|runtime, id| runtime.stop_stream(id, stream.handle));
            }
        }
    }

    /// Replaces the stopped queues and their jetties, and opens the threads again after the kernel's
    /// state has been reset.
    pub fn reopen(&mut self, context: &Context) -> Result {
        self.threads.values_mut().filter(|thread| thread.is_open()).try_for_each(|thread| {
            if thread.side() == Side::Device {
                thread.queue = Queue::new(context, StreamType::Device, thread.notify_count())?;
                thread.jetties = Default::default();
            }
            thread.open(context)
        })?;
        self.add_jetties(context, &self.ids(), &self.ports.clone())
    }
}
