//! Cuts a collective into pieces, and decides which of their stages share a round.

use super::call::Call;
use super::group::Route;
use super::piece::{Footprint, Piece, Schedule, Stages};
use super::staging::Staging;
use super::steps::{Result, Steps};

/// How a collective is cut up. All ranks must have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// The length of a piece on each of the algorithm's routes. The routes take turns.
    pub piece_bytes: [u64; 2],
    /// With 0, each piece ends before the next starts, and all take the first route.
    ///
    /// With 1, a piece starts in every round, so that all stages work at once. With 2, the pieces
    /// alternate between two such pipelines, and one uses the links while the other synchronises.
    pub pipelines: u32,
}

impl Cut {
    /// The second pipeline starts with so many empty rounds. That keeps it a round's handshakes
    /// behind the first, so each uses the links while the other synchronises.
    pub const STAGGER_ROUNDS: u32 = 2;

    /// The number of pieces on each route, for a call of `bytes`.
    pub fn pieces(self, bytes: u64) -> u64 {
        bytes.div_ceil(self.period().max(1))
    }

    fn period(self) -> u64 {
        self.piece_bytes[0].saturating_add(self.piece_bytes[1])
    }
}

/// An algorithm's way to carry out one collective.
#[derive(Clone, Copy)]
pub struct Method {
    /// What happens to each piece.
    pub schedule: Schedule,
    /// The routes that the pieces take.
    pub routes: &'static [Route],
}

impl Method {
    /// What a piece of `len` bytes needs on `route`, if it is the only one under way.
    pub fn footprint(self, call: &Call, route: Route, len: u64) -> Footprint {
        self.dry_run(call, route, len, Staging::default())
    }

    #[inline(never)]
    fn dry_run(self, call: &Call, route: Route, len: u64, staging: Staging) -> Footprint {
        let piece = (0, len);
        Piece::new((call, &mut ()), route, piece, staging)
            .run(self.schedule, Stages::None)
            .unwrap_or_default()
    }

    /// What the pieces of a `cut` with pipelines need on each route. The second route's staging
    /// memory follows the first's.
    #[inline(never)]
    pub fn pipelined_footprints(self, call: &Call, cut: Cut) -> [Footprint; 2] {
        let (mut footprints, mut start) = ([Footprint::default(); 2], 0);
        for ((footprint, &route), len) in
            footprints.iter_mut().zip(self.routes).zip(cut.piece_bytes)
        {
            let stages = self.footprint(call, route, len).stages;
            *footprint =
                self.dry_run(call, route, len, Staging::pipelined(start, cut.pipelines, stages, 0));
            start = footprint.staging_bytes;
        }
        footprints
    }

    /// Takes `steps` through a single piece of `len` bytes on `route`, a round for each stage.
    pub fn follow_piece(self, call: &Call, steps: &mut dyn Steps, route: Route, len: u64) {
        _ = Piece::new((call, steps), route, (0, len), Staging::default())
            .run(self.schedule, Stages::All);
    }

    /// The cut with the fewest pieces, one after the other, that needs at most `staging_bytes`. If
    /// there is none, it returns the bytes that a piece of one element needs.
    pub fn plain_cut(self, call: &Call, staging_bytes: u64) -> core::result::Result<Cut, u64> {
        let (route, element) = (self.first_route(), call.data_type.size());
        let mut len = call.bytes.max(element);
        loop {
            let needed = self.footprint(call, route, len).staging_bytes;
            if needed <= staging_bytes {
                return Ok(Cut { piece_bytes: [len, 0], pipelines: 0 });
            }
            if len <= element {
                return Err(needed);
            }
            let parts = needed.div_ceil(staging_bytes.max(1)).max(2);
            len = call.data_type.round_down(len.div_ceil(parts).saturating_add(element - 1));
        }
    }

    /// Carries out the collective.
    pub fn run(self, call: &Call, steps: &mut dyn Steps, cut: Cut) -> Result {
        if cut.pipelines > 0 {
            return self.run_pipelined(call, steps, cut);
        }
        let (mut offset, len) = (0, cut.piece_bytes[0].max(1));
        while offset < call.bytes {
            Piece::new((call, steps), self.first_route(), (offset, len), Staging::default())
                .run(self.schedule, Stages::All)?;
            offset = offset.saturating_add(len);
        }
        Ok(())
    }

    /// In round `r`, a pipeline's piece `r - s` is in stage `s`. Here a piece has a part on each route.
    #[inline(never)]
    fn run_pipelined(self, call: &Call, steps: &mut dyn Steps, cut: Cut) -> Result {
        let footprints @ [first, second] = self.pipelined_footprints(call, cut);
        let (stages, pipelines) =
            (first.stages.max(second.stages).max(1), 1 + u64::from(cut.pipelines > 1));
        let pieces = cut.pieces(call.bytes);
        // `newest` is the piece that is in its first stage, which may be past the last one.
        let rounds = pieces.saturating_add(u64::from(stages - 1) * pipelines);
        for newest in 0..rounds {
            let pipeline = newest & (pipelines - 1);
            if pipeline >= pieces {
                continue;
            }
            steps.start_round(pipeline as u32)?;
            for pass in [Stages::Announced, Stages::Only] {
                for stage in 0..stages {
                    let number = newest.wrapping_sub(u64::from(stage) * pipelines);
                    if number < pieces {
                        self.run_piece((call, steps), (cut, &footprints), number, pass(stage))?;
                    }
                }
            }
            steps.end_round()?;
        }
        Ok(())
    }

    /// Carries out some `stages` of the piece with this `number`, on each route.
    #[inline(never)]
    fn run_piece(
        self,
        (call, steps): (&Call, &mut dyn Steps),
        (cut, footprints): (Cut, &[Footprint; 2]),
        number: u64,
        stages: Stages,
    ) -> Result {
        let (mut offset, mut start) = (number * cut.period(), 0);
        for ((&route, len), footprint) in self.routes.iter().zip(cut.piece_bytes).zip(footprints) {
            if len > 0 && offset < call.bytes {
                let staging = Staging::pipelined(start, cut.pipelines, footprint.stages, number);
                Piece::new((call, steps), route, (offset, len), staging)
                    .run(self.schedule, stages)?;
            }
            (offset, start) = (offset.saturating_add(len), footprint.staging_bytes);
        }
        Ok(())
    }

    fn first_route(self) -> Route {
        self.routes.first().copied().unwrap_or(Route::Direct)
    }
}
