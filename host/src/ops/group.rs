//! Sends and receives that do not block each other.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use aicpu_shared::operator::{self, MAX_GROUP_TRANSFERS};

use super::message::Message;
use super::{Command, Executor};
use crate::comm::{Operation, Rank};
use crate::control::Tables;
use crate::{Buffer, Communicator, Element, Protocol, Result, Stream, require};

/// Up to 2048 sends and receives that run concurrently. Nothing is queued until
/// [`launch`](Self::launch).
///
#[doc = example!(3 ranks)]
/// let (next, previous) = ((comm.rank() + 1) % 3, (comm.rank() + 2) % 3);
/// let (own, received) = (device.upload(&[comm.rank()])?, device.alloc::<u32>(1)?);
/// let mut group = comm.group();
/// group.send(&own, next)?;
/// group.recv(&received, previous)?;
/// group.launch(&stream)?;
/// stream.synchronize()?;
/// assert_eq!(received.to_vec()?, [previous]);
#[doc = example!(end)]
#[must_use]
pub struct Group<'a> {
    rank: &'a Arc<Rank>,
    batch: bool,
    messages: Vec<Message>,
}

impl Communicator {
    /// Starts a group, as `HcclGroupStart` does. Its messages match a peer's in order, whether
    /// those are in a group or not.
    pub fn group(&self) -> Group<'_> {
        Group { rank: &self.rank, batch: false, messages: Vec::new() }
    }

    /// Starts a batch, as in `HcclBatchSendRecv`. Its messages match those of the peer's batch by
    /// size, and in order only among those of equal size. A rank may send to itself.
    pub fn batch(&self) -> Group<'_> {
        Group { batch: true, ..self.group() }
    }
}

impl Group<'_> {
    /// Adds a send.
    pub fn send<T: Element>(&mut self, data: &Buffer<T>, peer: u32) -> Result {
        self.add(Message { data: data.into(), peer, sending: true })
    }

    /// Adds a receive.
    pub fn recv<T: Element>(&mut self, data: &Buffer<T>, peer: u32) -> Result {
        self.add(Message { data: data.into(), peer, sending: false })
    }

    fn add(&mut self, message: Message) -> Result {
        if message.data.count() == 0 {
            return Ok(());
        }
        if self.batch && message.peer == self.rank.number() {
            message.data.check(self.rank, "buffer")?;
        } else {
            message.check(self.rank, Protocol::OpBase)?;
        }
        require!(
            self.messages.len() < MAX_GROUP_TRANSFERS,
            "a group takes at most {MAX_GROUP_TRANSFERS} transfers"
        );
        self.messages.push(message);
        Ok(())
    }

    /// Queues all the sends and receives as one operation.
    pub fn launch(self, stream: &Stream) -> Result {
        let (rank, batch) = (self.rank, self.batch);
        rank.ensure_ready()?;
        if self.messages.is_empty() {
            return Ok(());
        }
        let own = rank.number();
        let (to_self, messages): (Vec<_>, Vec<_>) =
            self.scheduled().into_iter().partition(|message| message.peer == own);
        let (sources, destinations): (Vec<_>, Vec<_>) =
            to_self.iter().partition(|message| message.sending);
        let (sent, expected) = (sources.len(), destinations.len());
        require!(
            sent == expected,
            "rank {own} sends itself {sent} messages but expects {expected}"
        );
        let mut locals = Vec::from_iter(messages.iter().map(|message| message.data.region.clone()));
        for (source, destination) in sources.iter().zip(&destinations) {
            let pair = [&source.data, &destination.data];
            let [sent, expected] =
                pair.map(|data| format!("{} elements of {}", data.count(), data.data_type));
            require!(sent == expected, "rank {own} sends itself {sent} but expects {expected}");
            locals.extend(pair.map(|data| data.region.clone()));
        }
        let (command, name, method) = if batch {
            (Command::BatchSendRecv, "BatchSendRecv", "batch")
        } else {
            (Command::Send, "group", Protocol::OpBase.name())
        };
        Executor::of(command)
            .ensure_resources(rank, messages.iter().map(|message| message.peer))?;
        let operation = Operation::new(rank, stream, name, None)?;
        let mut words: Vec<u64> = Vec::new();
        for message in &messages {
            operation.post(message.scope(own), message.call(method), &[])?;
            words.push(zerocopy::transmute!(message.transfer(Protocol::OpBase)));
        }
        let args = operator::Group { self_copies: sources.len() as u32, batch: batch.into() };
        operation.launch(&args, Tables { locals: &locals, remotes: &[], words: &words })
    }

    /// Sorts the messages, sends before receives. Both ends of a message give it the same key, so
    /// the ranks' orders agree and no cycle of waits can form.
    fn scheduled(self) -> Vec<Message> {
        let (own, ranks) = (self.rank.number(), self.rank.world.size());
        let distance = |from: u32, to: u32| (to + ranks - from) % ranks;
        let mut messages = self.messages;
        if self.batch {
            messages.sort_by_key(|message| {
                let (sender, receiver) = message.ends(own);
                let largest_first = Reverse((message.data.count(), message.data.data_type));
                (!message.sending, distance(receiver, sender), largest_first)
            });
            return messages;
        }
        let mut earlier: HashMap<(u32, u32), u32> = HashMap::new();
        let mut keyed = Vec::from_iter(messages.into_iter().map(|message| {
            let (sender, receiver) = message.ends(own);
            let pass =
                *earlier.entry((sender, receiver)).and_modify(|pass| *pass += 1).or_default();
            ((!message.sending, pass, distance(sender, receiver)), message)
        }));
        keyed.sort_by_key(|(key, _)| *key);
        keyed.into_iter().map(|(_, message)| message).collect()
    }
}
