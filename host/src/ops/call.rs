//! Launching an entry point of a user's kernel.

use std::sync::Arc;

use aicpu_shared::operator::COMMON_LANE;

use crate::buffer::Region;
use crate::context::Tables;
use crate::error::require;
use crate::rank::Rank;
use crate::stream::Held;
use crate::{Args, Buffer, Communicator, CountNotify, Element, Result, Stream};

/// One launch of a kernel's entry point, and what it needs.
#[must_use]
pub struct KernelCall<'a, A> {
    rank: &'a Arc<Rank>,
    args: A,
    locals: Vec<Region>,
    words: Vec<u64>,
    count_notifies: Vec<CountNotify>,
    helpers: usize,
    peers: Vec<u32>,
}

impl Communicator {
    /// Starts to describe a launch of the entry point that takes `args`.
    pub fn call<A: Args>(&self, args: A) -> KernelCall<'_, A> {
        KernelCall {
            rank: &self.rank,
            args,
            locals: Vec::new(),
            words: Vec::new(),
            count_notifies: Vec::new(),
            helpers: 0,
            peers: Vec::new(),
        }
    }
}

impl<A: Args> KernelCall<'_, A> {
    /// Adds a buffer, which the kernel gets from `Launch::local` in this order.
    pub fn buffer<T: Element>(mut self, buffer: &Buffer<T>) -> Self {
        self.locals.push(buffer.region.clone());
        self
    }

    /// Adds words, which the kernel gets from `Launch::word` in this order.
    pub fn words(mut self, words: impl IntoIterator<Item = u64>) -> Self {
        self.words.extend(words);
        self
    }

    /// Adds a count notify's id as the next word.
    pub fn count_notify(mut self, notify: &CountNotify) -> Self {
        self.count_notifies.push(notify.clone());
        self.words([notify.0.id.into()])
    }

    /// Asks for helper threads 1 to `helpers`, at most 7. Each has two notifies, and the main
    /// thread has eight.
    pub fn helpers(self, helpers: usize) -> Self {
        Self { helpers, ..self }
    }

    /// Asks for a channel to each of these ranks.
    pub fn peers(mut self, peers: impl IntoIterator<Item = u32>) -> Self {
        self.peers.extend(peers);
        self
    }

    /// Creates what is asked for and missing, and queues the launch.
    pub fn launch(self, stream: &Stream) -> Result {
        let (rank, device) = (self.rank, self.rank.device());
        // Their arguments hold addresses that the kernel trusts.
        require!(
            !aicpu_shared::control::ENTRIES.contains(&A::ENTRY),
            "{} is not an operation",
            A::ENTRY
        );
        rank.context.kernel.function(A::ENTRY)?;
        self.locals.iter().try_for_each(|region| device.require_own("buffer", region.device()))?;
        self.count_notifies
            .iter()
            .try_for_each(|notify| device.require_own("count notify", &notify.0.device))?;
        self.peers.iter().try_for_each(|&peer| rank.require_other(peer))?;
        let tables = Tables { locals: &self.locals, remotes: &[], words: &self.words };
        tables.check_size::<A>()?;

        rank.provide(self.helpers, self.peers.iter().map(|&peer| (peer, COMMON_LANE)))?;
        let held =
            Vec::from_iter(self.count_notifies.iter().map(|notify| notify.0.clone() as Held));
        rank.turn(stream)?.launch((A::ENTRY, None), &self.args, tables, &held)
    }
}
