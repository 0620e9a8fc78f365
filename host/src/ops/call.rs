//! Launching an entry point of a user's kernel.

use std::any::Any;
use std::sync::Arc;

use aicpu_shared::arguments::Writer;
use aicpu_shared::control::MAX_CHANNEL_NOTIFIES;
use aicpu_shared::operator::{COMMON_LANE, send_lane};
use zerocopy::IntoBytes;

use super::mc2::Counters;
use super::window::Parts;
use crate::comm::{Communicator, Operation, Rank, Threads};
use crate::control::{Entry, Tables};
use crate::device::{Buffer, CountNotify, KeepAlive, Region, Stream};
use crate::job::{Call, MatchScope};
use crate::transport::ChannelKey;
use crate::{Arguments, Element, Result, require};

/// A builder for one launch of a kernel's entry point and the resources that it needs. A
/// communicator creates each thread, notify, channel and scratch memory when it is first asked for,
/// and keeps it.
#[must_use]
pub struct KernelCall<'a, A> {
    rank: &'a Arc<Rank>,
    args: A,
    locals: Vec<Region>,
    words: Vec<u64>,
    count_notifies: Vec<CountNotify>,
    helpers: usize,
    notifies: u32,
    channels: Vec<ChannelKey>,
    channel_notifies: u32,
    scratch_bytes: u64,
    collective: bool,
}

impl Communicator {
    /// Starts to describe a launch of the entry point that takes `args`.
    pub fn call<A: Arguments>(&self, args: A) -> KernelCall<'_, A> {
        KernelCall {
            rank: &self.rank,
            args,
            locals: Vec::new(),
            words: Vec::new(),
            count_notifies: Vec::new(),
            helpers: 0,
            notifies: 0,
            channels: Vec::new(),
            channel_notifies: 0,
            scratch_bytes: 0,
            collective: false,
        }
    }
}

impl<A: Arguments> KernelCall<'_, A> {
    /// Declares that every rank launches this entry point at this place among its collectives.
    ///
    /// The launch is then compared with the other ranks' calls before it is queued, as a built-in
    /// collective is, and a rank that calls anything else fails the communicator with a mismatch.
    /// The arguments are not compared. Either all ranks declare this, or none.
    pub fn collective(self) -> Self {
        Self { collective: true, ..self }
    }

    /// Asks for a channel to each of these ranks, for `Launch::channel` and the collectives.
    pub fn peers(mut self, peers: impl IntoIterator<Item = u32>) -> Self {
        self.channels.extend(peers.into_iter().map(|peer| (peer, COMMON_LANE)));
        self
    }

    /// Asks for at least `notifies` notifies, at most 64, at each end of the channels to the
    /// [`peers`](Self::peers). Without this a channel has four.
    pub fn channel_notifies(self, notifies: u32) -> Self {
        Self { channel_notifies: notifies, ..self }
    }

    /// Asks for the channels that the kernel's `ops::send` and `ops::recv` use with these ranks.
    pub fn messages(mut self, peers: impl IntoIterator<Item = u32>) -> Self {
        let own = self.rank.number();
        let both_ways = |peer| [(peer, send_lane(own, peer)), (peer, send_lane(peer, own))];
        self.channels.extend(peers.into_iter().flat_map(both_ways));
        self
    }

    /// Asks for helper threads 1 to `helpers`, at most 63.
    pub fn helpers(self, helpers: usize) -> Self {
        Self { helpers, ..self }
    }

    /// Asks for at least `notifies` notifies, at most 64, on the main thread and on each helper.
    /// Without this the main thread has eight, and a helper six.
    pub fn notifies(self, notifies: u32) -> Self {
        Self { notifies, ..self }
    }

    /// Asks for memory that belongs to this entry point, for `Launch::scratch`. It is zeroed when
    /// it is first created, and again whenever a launch asks for more than any before it.
    pub fn scratch(self, scratch_bytes: u64) -> Self {
        Self { scratch_bytes, ..self }
    }

    /// Appends a buffer to a list of varying length, which the kernel reads with `Launch::local`.
    pub fn buffer<T: Element>(mut self, buffer: &Buffer<T>) -> Self {
        self.locals.push(buffer.region.clone());
        self
    }

    /// Appends words to a table of varying length, which the kernel reads with `Launch::word`.
    pub fn words(mut self, words: impl IntoIterator<Item = u64>) -> Self {
        self.words.extend(words);
        self
    }

    /// Adds a count notify's id as the next word.
    pub fn count_notify(mut self, notify: &CountNotify) -> Self {
        self.count_notifies.push(notify.clone());
        self.words([notify.0.id.into()])
    }

    /// Creates the requested resources that do not exist yet, and queues the launch.
    pub fn launch(self, stream: &Stream) -> Result {
        let (rank, device) = (self.rank, self.rank.device());
        rank.context.kernel.function(A::ENTRY)?;
        let mut fields = Fields { locals: self.locals, ..Fields::default() };
        self.args.write(&mut fields);
        // A hand-written `Arguments` could make the kernel read past the block, or trust its words.
        require!(
            A::ENTRY.starts_with("aicpu_op_") && size_of_val(&*fields.words) == A::STAMP.bytes(),
            "the arguments of {} were not declared by entry! and filled by arg()",
            A::NAME
        );
        for region in &fields.locals {
            device.require_own("buffer", region.device())?;
        }
        let is_own = |window: &Arc<Parts>| std::ptr::eq(window.rank.as_ptr(), &**rank);
        require!(
            fields.windows.iter().all(is_own),
            "a window belongs to another communicator or rank"
        );
        for notify in &self.count_notifies {
            rank.require_native("count notifies")?;
            device.require_own("count notify", &notify.0.device)?;
        }
        self.channels.iter().try_for_each(|&(peer, _)| rank.require_other(peer))?;
        fields.locals.push(scratch(rank, A::ENTRY, self.scratch_bytes)?);
        let tables =
            Tables { locals: &fields.locals, remotes: &fields.remotes, words: &self.words };
        tables.check_size(A::STAMP)?;
        let wanted = self.channel_notifies;
        require!(
            wanted as usize <= MAX_CHANNEL_NOTIFIES,
            "a channel has at most {MAX_CHANNEL_NOTIFIES} notifies, not {wanted}"
        );
        self.channels
            .iter()
            .for_each(|key| rank.endpoint().transport(*key).expect_notifies(wanted));
        rank.ensure_resources(self.helpers, self.channels.iter().copied())?;
        let mut common = self.channels.into_iter().filter(|&(_, lane)| lane == COMMON_LANE);
        common.try_for_each(|key| rank.ensure_channel_notifies(key, wanted))?;
        Threads::new(rank).top_up_operators(self.helpers, self.notifies)?;

        let mut operation = Operation::new(rank, stream, A::NAME, None)?;
        operation.is_user_kernel = true;
        operation.held.extend(self.count_notifies.into_iter().map(|notify| notify.0 as KeepAlive));
        operation.held.extend(fields.windows.into_iter().map(|window| window as KeepAlive));
        fields.counters.iter().try_for_each(|counters| counters.claim(rank, stream))?;
        if self.collective {
            let call = Call { operation: A::NAME, ..Call::default() };
            operation.post(MatchScope::Collective, call, &[])?;
        }
        let entry = Entry { symbol: A::ENTRY, stamp: A::STAMP, args: fields.words.as_bytes() };
        operation.launch(entry, tables)?;
        fields.counters.iter().for_each(|counters| counters.all_queued());
        Ok(())
    }
}

/// The encoded fields of a kernel's arguments. A buffer goes into the table of local ranges, and
/// its field holds its index there. A window's field also holds where its remote ranges start.
#[derive(Default)]
struct Fields {
    words: Vec<u64>,
    locals: Vec<Region>,
    remotes: Vec<Region>,
    counters: Vec<Arc<Counters>>,
    windows: Vec<Arc<Parts>>,
}

impl Writer for Fields {
    fn word(&mut self, word: u64) {
        self.words.push(word);
    }

    fn resource(&mut self, handle: &dyn Any) {
        if let Some(region) = handle.downcast_ref::<Region>() {
            self.word(self.locals.len() as u64);
            self.locals.push(region.clone());
        } else if let Some(counters) = handle.downcast_ref::<Arc<Counters>>() {
            self.resource(&counters.block);
            let pacing: [u64; 2] = zerocopy::transmute!(counters.pacing);
            self.words.extend(pacing);
            self.counters.push(counters.clone());
        } else if let Some(window) = handle.downcast_ref::<Arc<Parts>>() {
            self.resource(&window.local);
            self.word(self.remotes.len() as u64);
            self.remotes.extend_from_slice(&window.regions);
            self.windows.push(window.clone());
        }
    }
}

/// Returns `bytes` of an entry point's scratch memory, which is replaced by zeros if it is too
/// small.
fn scratch(rank: &Rank, entry: &'static str, bytes: u64) -> Result<Region> {
    if let Some(kept) = rank.scratch.lock().get(entry).filter(|kept| kept.len >= bytes) {
        return Ok(kept.chunk(0, bytes));
    }
    let new = Region::zeroed(rank.device(), bytes)?;
    rank.scratch.lock().insert(entry, new.clone());
    Ok(new)
}
