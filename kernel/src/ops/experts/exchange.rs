//! Queues the tasks of a dispatch or a combine.

use core::num::{NonZeroU32, NonZeroU64};
use core::ops::Range;

use aicpu_shared::algorithms::{
    Access, Distances, Exchange, Group, Helpers, Memory, Span, Steps, Transfer,
};
use aicpu_shared::experts::{ExpertArgs, Staging};

use super::super::crew::{self, Crew, Threads};
use super::super::steps::{Resources, with_steps};
use super::routing::{NO_EXPERT, Routing};
use super::streams::{Streams, Table};
use crate::{DataType, Fault, Launch, Local, ReduceOp, Result, Timeout};

/// A doorbell visits every thread, so one is rung only after this many exchanges.
const EXCHANGES_PER_DOORBELL: u32 = 8;

/// One dispatch or combine.
struct Call<'l, 'a> {
    launch: &'l Launch<'a>,
    combines: bool,
    /// A row for each token, or in a combine for each route.
    token_rows: Local<'a>,
    routing: Routing<'a>,
    row_bytes: NonZeroU64,
    experts_per_rank: NonZeroU32,
    staging: Staging,
    all: Group,
}

/// The exchanges of one round.
struct Round<'r> {
    access: Access,
    exchanges: u32,
    /// What the exchange with this number moves from one rank to another.
    transfer: &'r dyn Fn(u32, u32, u32) -> Option<Transfer>,
    /// Whether any of them moves something from one rank to another.
    has_transfer: &'r dyn Fn(u32, u32) -> bool,
}

/// See [`ExpertArgs`].
pub fn experts_entry(launch: &Launch, args: &ExpertArgs) -> Result {
    let (token_rows, ids, expert_rows) = (launch.local(0)?, launch.local(1)?, launch.local(2)?);
    launch.name(token_rows, "the tokens' rows");
    launch.name(ids, "the routing");
    launch.name(expert_rows, "the experts' rows");
    let (ranks, bytes) = (launch.ranks(), launch.min_staging_bytes());
    let bad = Fault::BadArgument { index: 0, value: args.row_bytes };
    let call = Call {
        launch,
        combines: args.combines != 0,
        token_rows,
        routing: Routing { ids, top_k: NonZeroU32::new(args.top_k).ok_or(bad)? },
        row_bytes: NonZeroU64::new(args.row_bytes).ok_or(bad)?,
        experts_per_rank: NonZeroU32::new(args.experts / ranks).ok_or(bad)?,
        staging: Staging::new(args, ranks, bytes)
            .map_err(|needed| Fault::StagingTooSmall { bytes, needed })?,
        all: Group { team_size: launch.team_size(), ..Group::around(launch.rank(), ranks, 1) },
    };
    let resources = Resources {
        helpers: Helpers { near: args.near_helpers.into(), far: args.far_helpers.into() },
        crews: 1,
        buffers: [expert_rows; 2],
        operator: (DataType::U8, ReduceOp::Sum),
    };
    with_steps(launch, &resources, &|steps| call.queue(steps, expert_rows, args))
}

impl Call<'_, '_> {
    #[inline(never)]
    fn queue(&self, steps: &mut dyn Steps, expert_rows: Local, args: &ExpertArgs) -> Result {
        let Self { launch, experts_per_rank, staging, combines, .. } = *self;
        let (sent, received) = (&mut Table::new(), &mut Table::new());
        let (first_rows, scratch) = (&mut Table::new(), &mut Table::new());
        for table in [&mut *sent, received, first_rows, scratch] {
            let too_many = Fault::BadArgument { index: 1, value: args.experts.into() };
            table.resize(args.experts as usize, 0).map_err(|_| too_many)?;
        }
        if self.routing.count(sent)? && combines {
            self.write_zeros()?;
        }
        Streams::accumulate(sent, experts_per_rank);
        self.exchange_ends(steps, sent)?;
        let sent = Streams { ends: sent, experts_per_rank };

        // The messenger copies no rows. Its queue empties when the peers' numbers have arrived, and
        // the first rows are copied meanwhile.
        let (copiers, crew) = (usize::from(args.copiers), &mut Threads::new());
        crew::gather(launch, copiers.max(1) as u32, crew)?;
        let messenger = if copiers == 0 { launch.main() } else { launch.helper(copiers)? };
        crew::signal(launch.main(), messenger, crew::START)?;
        if !combines {
            self.copy_rows(crew, (sent, scratch), 0)?;
        }
        messenger.join(Timeout::Never)?;
        launch.outbox().load_into(staging.received, received)?;
        let received = Streams { ends: received, experts_per_rank };

        let needed = received.place(launch.ranks(), first_rows, scratch);
        let rows = (expert_rows.len() / self.row_bytes).min(i32::MAX as u64);
        if needed > rows {
            return Err(Fault::TooFewRows { needed, rows });
        }
        if !combines {
            let totals = scratch.get(..experts_per_rank.get() as usize).unwrap_or_default();
            launch.outbox().store_from(staging.totals, totals)?;
            let staged = launch.outbox().slice(staging.totals, size_of_val(totals) as u64)?;
            launch.main().copy(launch.local(3)?, staged)?;
        }

        let longest = sent.longest().max(received.longest());
        for round in 0..longest.div_ceil(self.slot_rows()).max(1) {
            let has_own_rows = round == 0 || self.window(round).start < sent.longest();
            if has_own_rows && !combines && round > 0 {
                self.copy_rows(crew, (sent, scratch), round)?;
            }
            self.exchange_runs(steps, (sent, received, first_rows), round)?;
            if has_own_rows && combines {
                self.copy_rows(crew, (sent, scratch), round)?;
            }
        }
        Ok(())
    }

    fn slot_rows(&self) -> u32 {
        ((self.staging.slot_bytes / self.row_bytes) as u32).max(1)
    }

    /// The rows of each stream that are in its slot in `round`.
    fn window(&self, round: u32) -> Range<u32> {
        let start = round * self.slot_rows();
        start..start.saturating_add(self.slot_rows())
    }

    /// The offset of the row with this `index` in the slot for the experts of `rank`.
    #[inline(always)]
    fn staged(&self, rank: u32, index: u32) -> u64 {
        let Staging { slots, slot_bytes, .. } = self.staging;
        slots + u64::from(rank) * slot_bytes + u64::from(index) * self.row_bytes.get()
    }

    #[cold]
    fn write_zeros(&self) -> Result {
        const ZEROS: [u64; 128] = [0; _];
        let row = self
            .launch
            .outbox()
            .slice(self.staging.zeros, self.staging.slots - self.staging.zeros)?;
        for part in row.chunks(size_of_val(&ZEROS) as u64) {
            part.store_from(0, ZEROS.get(..part.len() as usize / 8).unwrap_or_default())?;
        }
        Ok(())
    }

    /// Tells each rank where its experts' runs end in this rank's stream.
    fn exchange_ends(&self, steps: &mut dyn Steps, ends: &[u32]) -> Result {
        let Staging { sent, received, .. } = self.staging;
        self.launch.outbox().store_from(sent, ends)?;
        let len = 4 * u64::from(self.experts_per_rank.get());
        let part = |table, rank| Span::new(Memory::Staging, table, len).row(rank);
        let transfer = &|_, from, to| Transfer::new(part(received, from), part(sent, to));
        self.round(
            steps,
            Round { access: Access::Write, exchanges: 1, transfer, has_transfer: &|_, _| true },
        )
    }

    /// Moves the part of every run that is in its slot in `round`.
    fn exchange_runs(
        &self,
        steps: &mut dyn Steps,
        (sent, received, first_rows): (Streams, Streams, &[u32]),
        round: u32,
    ) -> Result {
        let (window, row_bytes) = (self.window(round), self.row_bytes.get());
        let ends = |from, to| if self.combines { (to, from) } else { (from, to) };
        let has_transfer = &|from, to| match ends(from, to) {
            (tokens_rank, experts_rank) if experts_rank == self.all.own => {
                received.rows(tokens_rank) > window.start
            }
            (_, experts_rank) => sent.rows(experts_rank) > window.start,
        };
        let transfer = &|expert, from, to| {
            let (tokens_rank, experts_rank) = ends(from, to);
            // Only the experts' rank knows where their rows are, and only it needs to.
            let (run, first_row) = match experts_rank == self.all.own {
                true => (
                    received.run(tokens_rank, expert),
                    first_rows.get(received.index(tokens_rank, expert)).copied()?,
                ),
                false => (sent.run(experts_rank, expert), 0),
            };
            let (start, end) = (run.start.max(window.start), run.end.min(window.end));
            let len = u64::from(end.checked_sub(start)?) * row_bytes;
            let staged =
                Span::new(Memory::Staging, self.staged(experts_rank, start - window.start), len);
            let offset = u64::from(first_row + (start - run.start)) * row_bytes;
            let rows = Span::new(Memory::Output, offset, len);
            if self.combines { Transfer::new(staged, rows) } else { Transfer::new(rows, staged) }
        };
        let access = if self.combines { Access::Write } else { Access::Read };
        let exchanges = self.experts_per_rank.get();
        self.round(steps, Round { access, exchanges, transfer, has_transfer })
    }

    #[inline(never)]
    fn round(&self, steps: &mut dyn Steps, round: Round) -> Result {
        let Round { access, exchanges, transfer, has_transfer } = round;
        let (group, Staging { spare, slot_bytes, .. }) = (self.all, self.staging);
        let (distances, spare) =
            (Distances::all(group), Span::new(Memory::Staging, spare, slot_bytes));
        steps.start_round(0)?;
        for number in 0..exchanges {
            let transfer = &|from, to| transfer(number, from, to);
            let exchange = &Exchange { group, distances, access, transfer, has_transfer, spare };
            // A peer needs one handshake for the whole round.
            if number == 0 {
                steps.announce(exchange)?;
            }
            steps.exchange(exchange)?;
            transfer(group.own, group.own).map_or(Ok(()), |own| steps.copy(&own))?;
            if number % EXCHANGES_PER_DOORBELL == 0 {
                self.launch.dispatch_all()?;
            }
        }
        steps.end_round()?;
        self.launch.dispatch_all()
    }

    /// Copies the rows of `round` between the tokens' buffer and the slots. `next` is a table that
    /// it may overwrite.
    #[inline(never)]
    fn copy_rows(&self, crew: Crew, (sent, next): (Streams, &mut [u32]), round: u32) -> Result {
        let (experts_per_rank, first_staged) = (self.experts_per_rank, self.window(round).start);
        for (expert, next) in (0..).zip(next.iter_mut()) {
            let run = sent.run(expert / experts_per_rank, expert % experts_per_rank);
            *next = run.start.wrapping_sub(first_staged);
        }
        crew::fork(crew)?;
        self.routing.each_part(&mut |first, ids| {
            match self.combines {
                true => self.copy_part::<true>(crew, next, (first, ids), round),
                false => self.copy_part::<false>(crew, next, (first, ids), round),
            }?;
            // The device copies these rows while the next are written.
            self.launch.dispatch_all()
        })?;
        crew::join(crew)
    }

    /// Copies the rows of the routes from `first` on, which have these `ids`. `next` has the index in
    /// its slot of each expert's next row, which is outside the slot for a row of another round.
    #[inline(never)]
    fn copy_part<const COMBINES: bool>(
        &self,
        crew: Crew,
        next: &mut [u32],
        (first, ids): (u32, &[i32]),
        round: u32,
    ) -> Result {
        let (outbox, row_bytes) = (self.launch.outbox(), self.row_bytes.get());
        let (slot_rows, top_k) = (self.slot_rows(), self.routing.top_k);
        // Successive parts go on round the crew, so that its threads get equal shares.
        let mut turn = (first as usize).checked_rem(crew.len()).unwrap_or(0);
        for (route, &id) in (first..).zip(ids) {
            let offset = match next.get_mut(id as usize) {
                Some(next) => match core::mem::replace(next, next.wrapping_add(1)) {
                    index if index < slot_rows => {
                        self.staged(id as u32 / self.experts_per_rank, index)
                    }
                    _ => continue,
                },
                None if COMBINES && id == NO_EXPERT && round == 0 => self.staging.zeros,
                None => continue,
            };
            let row = if COMBINES { route } else { route / top_k };
            let row = self.token_rows.slice(u64::from(row) * row_bytes, row_bytes)?;
            let staged = outbox.slice(offset, row_bytes)?;
            let (to, from) = if COMBINES { (row, staged) } else { (staged, row) };
            crew.get(turn).map_or(Ok(()), |thread| thread.copy(to, from))?;
            turn = if turn + 1 < crew.len() { turn + 1 } else { 0 };
        }
        Ok(())
    }
}
