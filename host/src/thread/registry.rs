//! One rank's threads, by id.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_shared::control::{CloseThreads, OPERATOR_THREADS, THREAD_SLOTS};

use super::StreamType;
use super::record::{Owner, Queue, Record};
use crate::context::{Context, Tables};
use crate::notify::Notify;
use crate::runtime::Side;
use crate::{Error, Result, Stream, ThreadId};
use aicpu_runtime::require;

/// By place in the kernel's table.
pub struct Registry(BTreeMap<usize, Record>);

fn new_id(slot: usize) -> ThreadId {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    ThreadId::new(SERIAL.fetch_add(1, Ordering::Relaxed), slot)
}

impl Registry {
    /// With the main thread.
    pub fn new(context: &Context) -> Result<Self> {
        let mut registry = Self(BTreeMap::new());
        registry.ensure_helpers(context, 0)?;
        Ok(registry)
    }

    /// The main thread has a notify for each helper; a helper has two.
    pub fn ensure_helpers(&mut self, context: &Context, helpers: usize) -> Result {
        require!(
            helpers < OPERATOR_THREADS,
            "a kernel can have {} helper threads, not {helpers}",
            OPERATOR_THREADS - 1
        );
        let missing = (0..=helpers).filter(|slot| !self.0.contains_key(slot));
        let records = missing.map(|slot| {
            let notifies = if slot == 0 { OPERATOR_THREADS as u32 } else { 2 };
            Record::new(
                &context.device,
                new_id(slot),
                Owner::Operators,
                Queue::new(&context.device, StreamType::Device)?,
                notifies,
            )
        });
        self.save(context, records.collect::<Result<_>>()?).map(drop)
    }

    pub fn create(
        &mut self,
        context: &Context,
        stream_type: StreamType,
        owner: Owner,
        notifies: &[u32],
    ) -> Result<Vec<ThreadId>> {
        let queues =
            notifies.iter().map(|&count| Ok((Queue::new(&context.device, stream_type)?, count)));
        self.add(context, owner, queues.collect::<Result<_>>()?)
    }

    pub fn wrap(&mut self, context: &Context, stream: &Stream, notifies: u32) -> Result<ThreadId> {
        Ok(self.add(context, Owner::Master, vec![(Queue::Host(stream.clone()), notifies)])?[0])
    }

    /// Each thread has a stream, and the table has more places than a device has streams.
    fn add(
        &mut self,
        context: &Context,
        owner: Owner,
        queues: Vec<(Queue, u32)>,
    ) -> Result<Vec<ThreadId>> {
        let free = (OPERATOR_THREADS..THREAD_SLOTS).filter(|slot| !self.0.contains_key(slot));
        let records = queues.into_iter().zip(free).map(|((queue, count), slot)| {
            Record::new(&context.device, new_id(slot), owner, queue, count)
        });
        self.save(context, records.collect::<Result<_>>()?)
    }

    fn save(&mut self, context: &Context, records: Vec<Record>) -> Result<Vec<ThreadId>> {
        let ids = Vec::from_iter(records.iter().map(|record| record.id));
        let on_device = Vec::from_iter(
            records.iter().filter(|record| record.side() == Side::Device).map(|record| record.id),
        );
        self.0.extend(records.into_iter().map(|record| (record.id.slot(), record)));
        self.open_twins(context, &on_device)
            .inspect_err(|_| self.0.retain(|_, record| !ids.contains(&record.id)))?;
        Ok(ids)
    }

    /// Builds the twins that these threads lack, all or none.
    pub fn open_twins(&mut self, context: &Context, ids: &[ThreadId]) -> Result {
        let lacking = Vec::from_iter(
            ids.iter().copied().filter(|&id| self.get(id).is_ok_and(|record| !record.has_twin())),
        );
        let opened = lacking.iter().try_for_each(|&id| self.get_mut(id)?.open_twin(context));
        opened.or_else(|error| self.close_twins(context, &lacking).and(Err(error)))
    }

    fn close_twins(&mut self, context: &Context, ids: &[ThreadId]) -> Result {
        let words = Vec::from_iter(
            ids.iter().filter(|&&id| self.get(id).is_ok_and(Record::has_twin)).map(|id| id.0),
        );
        if !words.is_empty() {
            context.control(&CloseThreads {}, Tables { words: &words, ..Tables::default() })?;
        }
        ids.iter().try_for_each(|&id| self.get_mut(id).map(Record::drop_twin))
    }

    /// The caller drops the records outside the registry's lock, since a stream may wait.
    pub fn remove(&mut self, context: &Context, ids: &[ThreadId]) -> Result<Vec<Record>> {
        self.close_twins(context, ids)?;
        Ok(ids.iter().filter_map(|id| self.0.remove(&id.slot())).collect())
    }

    pub fn supplement(&mut self, context: &Context, id: ThreadId, more: u32) -> Result {
        self.get_mut(id)?.supplement(context, more)
    }

    pub fn get(&self, id: ThreadId) -> Result<&Record> {
        self.0.get(&id.slot()).filter(|record| record.id == id).ok_or(Error::UnknownThread(id))
    }

    fn get_mut(&mut self, id: ThreadId) -> Result<&mut Record> {
        self.0.get_mut(&id.slot()).filter(|record| record.id == id).ok_or(Error::UnknownThread(id))
    }

    /// Oldest first.
    pub fn owned_by(&self, owner: Owner) -> impl Iterator<Item = ThreadId> + use<> {
        let ids: std::collections::BTreeSet<_> = self
            .0
            .values()
            .filter(|record| record.owner == owner)
            .map(|record| record.id)
            .collect();
        ids.into_iter()
    }

    pub fn wrapping(&self, stream: &Stream) -> Option<ThreadId> {
        let wraps = |record: &&Record| matches!(&record.queue, Queue::Host(own) if own.is(&stream.downgrade()));
        self.0
            .values()
            .filter(|record| record.owner == Owner::Master)
            .find(wraps)
            .map(|record| record.id)
    }

    /// The threads that count against the communicator's quota, and their notifies.
    pub fn acquired(&self) -> (usize, u64) {
        let acquired =
            self.0.values().filter(|record| matches!(record.owner, Owner::Pool(_) | Owner::Master));
        acquired.fold((0, 0), |(threads, notifies), record| {
            (threads + 1, notifies + u64::from(record.ordinary_notifies()))
        })
    }

    pub fn all_notifies(&self) -> impl Iterator<Item = Arc<Notify>> {
        self.0.values().flat_map(|record| record.notifies.iter().cloned())
    }

    pub fn host_streams(&self) -> Vec<Stream> {
        self.0.values().filter_map(|record| record.host_stream().ok()).collect()
    }

    pub fn stop_queues(&self) {
        for record in self.0.values() {
            if let Queue::Device(stream) = &record.queue {
                stream.device.release(|runtime, id| runtime.stop_stream(id, stream.handle));
            }
        }
    }

    /// Replaces the stopped queues, and builds every twin in a kernel state that has none.
    pub fn reopen(&mut self, context: &Context) -> Result {
        self.0.values_mut().filter(|record| record.has_twin()).try_for_each(|record| {
            if record.side() == Side::Device {
                record.queue = Queue::new(&context.device, StreamType::Device)?;
            }
            record.open_twin(context)
        })
    }
}
