//! Carries out the steps of a collective's schedule by queueing tasks.

use aicpu_shared::algorithms::{Cut, Exchange, Grid, Helpers, Memory, Span, Steps, Transfer};

use super::crew::{self, Crew, Threads};
use super::handshakes::{Handshakes, Known, PerRank};
use super::mover::Mover;
use crate::{DataType, Fault, Launch, Local, NotifyIndex, ReduceOp, Reduction, Result, Timeout};

/// On the main thread: the second crew has finished.
const SECOND_CREW_DONE: NotifyIndex = NotifyIndex(6);

/// What the steps of one collective work with.
pub struct Resources<'b> {
    /// Those of each crew.
    pub helpers: Helpers,
    /// 2 if the second pipeline has a crew of its own.
    pub crews: u8,
    /// The input and the output.
    pub buffers: [Local<'b>; 2],
    pub operator: (DataType, ReduceOp),
}

/// Gives each crew its threads, and runs `work` with steps that queue tasks on them.
#[inline(never)]
pub fn with_steps(
    launch: &Launch,
    &Resources { helpers, crews, buffers: [input, output], operator: (data_type, op) }: &Resources,
    work: &dyn Fn(&mut dyn Steps) -> Result,
) -> Result {
    let (ranks, threads) = (launch.ranks(), &mut Threads::new());
    crew::gather(launch, helpers.threads() * u32::from(crews.clamp(1, 2)), threads)?;
    let (crew, second) = threads.split_at_checked(helpers.threads() as usize).unwrap_or_default();
    let teams = Grid::of_teams(launch.rank(), ranks, launch.team_size());
    let buffers = [input, output, launch.outbox()];
    let mover = Mover { launch, crew, helpers, buffers, teams, data_type, op, pipeline: 0 };

    let (known, passive, active) = (&mut PerRank::new(), &mut PerRank::new(), &mut PerRank::new());
    let too_many = Fault::BadArgument { index: 0, value: ranks.into() };
    known.resize(ranks as usize, Known::NOTHING).map_err(|_| too_many)?;
    let handshakes = Handshakes { known, open: [passive, active], has_detours: false };
    QueueSteps { crews: [crew; 2], mover, handshakes, is_forked: false, is_drained: false }
        .with_second_crew(second, work)
}

/// The steps of one collective on one launch.
struct QueueSteps<'s, 'l, 'a> {
    mover: Mover<'s, 'l, 'a>,
    handshakes: Handshakes<'s>,
    /// The crew of each pipeline. They are the same if the pipelines take turns on one.
    crews: [Crew<'s, 'l, 'a>; 2],
    /// Whether the current round, or else the last one, has started the helpers.
    is_forked: bool,
    /// Whether the lead is known to have finished all its tasks.
    is_drained: bool,
}

impl<'s, 'l, 'a> QueueSteps<'s, 'l, 'a> {
    /// Runs `work`, in which pipeline 1 has the `second` crew, unless that is empty.
    #[inline(always)]
    fn with_second_crew(
        &mut self,
        second: Crew<'s, 'l, 'a>,
        work: &dyn Fn(&mut dyn Steps) -> Result,
    ) -> Result {
        let Some(&lead) = second.first() else { return work(self) };
        let main = self.mover.launch.main();
        crew::signal(main, lead, crew::START)?;
        for _ in 0..Cut::STAGGER_ROUNDS {
            crew::fork(second)?;
            crew::join(second)?;
        }
        self.crews[1] = second;
        work(self)?;
        crew::signal(lead, main, SECOND_CREW_DONE)
    }

    /// Reduces in staging memory with the AICPU, once the operands have arrived. Such a collective has no pipelines,
    /// so no peer touches the staging buffer meanwhile, and its cache lines are the AICPU's own.
    #[cold]
    fn compute(&mut self, to: Span, from: Span) -> Result {
        let mover = &self.mover;
        if [to.memory, from.memory] != [Memory::Staging; 2] {
            let (data_type, op) = (mover.data_type as u64, mover.op as u64);
            return Err(Fault::UnsupportedReduce { data_type, op });
        }
        if !core::mem::replace(&mut self.is_drained, true) {
            // Each wait for a peer has a timeout of its own, which ends this wait too.
            mover.thread(0)?.join(Timeout::Never)?;
        }
        mover.local(to)?.compute(mover.local(from)?, mover.data_type, mover.op)
    }
}

impl Steps for QueueSteps<'_, '_, '_> {
    fn start_round(&mut self, pipeline: u32) -> Result {
        // A round with helpers has many entries, and the device runs them while the next are written.
        if core::mem::take(&mut self.is_forked) {
            self.mover.launch.dispatch_all()?;
        }
        (self.mover.pipeline, self.mover.crew) = (pipeline, self.crews[pipeline as usize % 2]);
        Ok(())
    }

    fn announce(&mut self, exchange: &Exchange) -> Result {
        self.is_drained = false;
        if self.mover.crew.len() > 1 && !core::mem::replace(&mut self.is_forked, true) {
            crew::fork(self.mover.crew)?;
        }
        self.handshakes.announce(&self.mover, exchange)
    }

    fn exchange(&mut self, exchange: &Exchange) -> Result {
        self.handshakes.transfer(&self.mover, exchange)
    }

    fn copy(&mut self, transfer: &Transfer) -> Result {
        self.is_drained = false;
        self.mover.copy(self.mover.thread(0)?, transfer)
    }

    fn reduce(&mut self, Transfer { to, from }: &Transfer) -> Result {
        let lead = self.mover.thread(0)?;
        let on_engine = Reduction::new(self.mover.data_type, self.mover.op);
        for row in 0..from.rows {
            let (to, from) = (to.row(row), from.row(row));
            match on_engine {
                Ok(how) => lead.reduce(self.mover.local(to)?, self.mover.local(from)?, how),
                Err(_) => self.compute(to, from),
            }?;
        }
        Ok(())
    }

    fn end_round(&mut self) -> Result {
        self.handshakes.close(&self.mover)?;
        if self.is_forked { crew::join(self.mover.crew) } else { Ok(()) }
    }
}
