//! The collectives, each a few steps of [`super::exchange`].

use aicpu_shared::Collective;
use aicpu_shared::operator::{CollectiveArgs, STAGING_PARTS};

use super::argument;
use super::exchange::Direct;
use super::share::{Cut, Ranks, Share};
use crate::{Algorithm, DataType, Fault, Launch, Local, NotifyIndex, ReduceOp, Remote, Result};

/// Any data type and operator, whether the copy engine has it or not.
pub(super) type Operator = (DataType, ReduceOp);

/// In offload mode, which of a peer's buffers.
#[derive(Clone, Copy)]
enum Peers {
    Input,
    Output,
}

/// The collectives, on the main thread. Every rank makes the same calls, and the host has
/// asked for a channel to each rank with `KernelCall::peers`.
#[derive(Clone, Copy)]
pub struct Collectives<'l, 'a> {
    pub(super) launch: &'l Launch<'a>,
    /// The ranks that take part: all, except in a step of a two-level algorithm.
    pub(super) team: Ranks,
    pub(super) part_bytes: u64,
    pub(super) threads: usize,
    /// The most values that one step reduces into one.
    pub(super) most_operands: u32,
    pub(super) offload: bool,
    pub(super) strict: bool,
}

impl<'l, 'a> Collectives<'l, 'a> {
    /// They stage through the outbox, which may be the inbox too.
    pub fn new(launch: &'l Launch<'a>) -> Self {
        let part = launch.context.smallest_staging / STAGING_PARTS;
        // Whole cache lines, unless that would leave too little.
        let part_bytes = part & if part >= 4096 { !63 } else { !7 };
        Self {
            launch,
            team: Ranks { first: 0, count: launch.ranks(), except: None },
            part_bytes,
            threads: 1,
            most_operands: launch.ranks(),
            offload: false,
            strict: false,
        }
    }

    /// Every rank gets the reduction of all inputs.
    pub fn all_reduce(
        &self,
        input: Local,
        output: Local,
        operator: Operator,
        algorithm: Algorithm,
    ) -> Result {
        let (input, output) = (input.rebound(), output.rebound());
        let (launch, all) = (self.launch, self.all());
        let cut = even_cut(input, launch.ranks(), operator.0);
        let own_block = cut.block(launch, output, launch.rank())?;
        match algorithm {
            Algorithm::Doubling => self.all_reduce_by_doubling(input, output, operator),
            Algorithm::TwoLevel => self.all_reduce_in_two_levels(input, output, operator),
            Algorithm::TwoShot | Algorithm::Ring => {
                self.reduce_blocks(input, cut, own_block, operator, algorithm)?;
                self.spread_blocks(output, cut, algorithm)
            }
            _ => self.combine(
                whole(all, input),
                all,
                [input, output],
                operator,
                true,
                self.direct(&|peer| self.peers(Peers::Input, peer)),
            ),
        }
    }

    /// `root` gets the reduction of all inputs; other ranks pass an empty `output`.
    pub fn reduce(&self, input: Local, output: Local, operator: Operator, root: u32) -> Result {
        let (input, output) = (input.rebound(), output.rebound());
        let offer = whole(self.only(root)?, input);
        self.combine(
            offer,
            self.all(),
            [input, output],
            operator,
            self.strict,
            self.direct(&|peer| self.peers(Peers::Input, peer)),
        )
    }

    /// Each rank gets the reduction of its block of the inputs.
    pub fn reduce_scatter(
        &self,
        input: Local,
        output: Local,
        operator: Operator,
        algorithm: Algorithm,
    ) -> Result {
        let (input, output) = (input.rebound(), output.rebound());
        if algorithm == Algorithm::TwoLevel {
            return self.reduce_scatter_in_two_levels(input, output, operator);
        }
        self.reduce_blocks(input, Cut::Even(output.len()), output, operator, algorithm)
    }

    /// Every rank gets every input, in rank order.
    pub fn all_gather(&self, input: Local, output: Local, algorithm: Algorithm) -> Result {
        let (input, output) = (input.rebound(), output.rebound());
        let (launch, cut) = (self.launch, Cut::Even(input.len()));
        launch.main().copy(cut.block(launch, output, launch.rank())?, input)?;
        if algorithm == Algorithm::TwoLevel {
            return self.spread_in_two_levels(output, input.len());
        }
        self.spread_blocks(output, cut, algorithm)
    }

    /// Every rank's `data` becomes `root`'s.
    pub fn broadcast(&self, data: Local, root: u32, algorithm: Algorithm) -> Result {
        let data = data.rebound();
        let (launch, cut) = (self.launch, even_cut(data, self.launch.ranks(), DataType::U8));
        if algorithm != Algorithm::TwoShot {
            return self.hand_out(data, Cut::Whole, data, root);
        }
        self.hand_out(data, cut, cut.block(launch, data, launch.rank())?, root)?;
        // The root has every block already.
        let wanted = Share {
            ranks: if launch.rank() == root { Ranks::NONE } else { self.all() },
            buffer: data,
            cut,
        };
        let offered = cut.block(launch, data, launch.rank())?;
        let at_peer = |peer| cut.block(launch, self.peers(Peers::Output, peer)?, peer);
        self.gather(
            whole(Ranks { except: Some(root), ..self.all() }, offered),
            wanted,
            self.direct(&at_peer),
        )
    }

    /// Each rank gets its block of `root`'s input; other ranks pass an empty `input`.
    pub fn scatter(&self, input: Local, output: Local, root: u32) -> Result {
        let (input, output) = (input.rebound(), output.rebound());
        self.hand_out(input, Cut::Even(output.len()), output, root)
    }

    /// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output.
    pub fn all_to_all(&self, input: Local, output: Local) -> Result {
        let (input, output) = (input.rebound(), output.rebound());
        let cut = Cut::Even(input.len() / u64::from(self.launch.ranks()));
        self.swap_blocks(
            (input, cut),
            (output, cut),
            self.direct(&|peer| self.own_block_of(peer, cut)),
        )
    }

    /// No rank's queue goes past this before every rank's has reached it. After the step at
    /// distance `d`, a rank has heard, at first or second hand, from the `2d - 1` before it.
    pub fn barrier(&self) -> Result {
        let (launch, main) = (self.launch, self.launch.main());
        for distance in doublings(launch.ranks()) {
            let (to, from) =
                (launch.channel(self.ahead(distance))?, launch.channel(self.behind(distance))?);
            main.record_peer(to, NotifyIndex::ACK)?;
            main.wait_peer(from, NotifyIndex::ACK)?;
            // Without an answer, the next barrier's record could merge with this one's.
            main.record_peer(from, NotifyIndex::DATA)?;
            main.wait_peer(to, NotifyIndex::DATA)?;
        }
        Ok(())
    }

    /// `result` becomes the reduction of every rank's block for this one.
    pub(super) fn reduce_blocks(
        &self,
        input: Local<'a>,
        cut: Cut,
        result: Local<'a>,
        operator: Operator,
        algorithm: Algorithm,
    ) -> Result {
        let (launch, all) = (self.launch, self.all());
        if algorithm == Algorithm::Ring && launch.ranks() > 1 {
            return self.reduce_round_the_ring(input, cut, result, operator);
        }
        let (offer, own) =
            (Share { ranks: all, buffer: input, cut }, cut.block(launch, input, self.place())?);
        self.combine(
            offer,
            all,
            [own, result],
            operator,
            self.strict,
            self.direct(&|peer| self.own_block_of(peer, cut)),
        )
    }

    /// Each block's partial result starts at the rank after its owner and goes once round.
    #[inline(never)]
    fn reduce_round_the_ring(
        &self,
        input: Local<'a>,
        cut: Cut,
        result: Local<'a>,
        operator: Operator,
    ) -> Result {
        let (launch, pairwise) = (self.launch, Self { most_operands: 2, ..*self });
        let (next, previous) = (Ranks::one(self.ahead(1)), Ranks::one(self.behind(1)));
        // Small enough for one round, since a step overwrites the partial result that it offers.
        let piece = super::slice_bytes(self.part_bytes / 2, operator.0)?;
        for offset in
            (0..cut.block(launch, input, 0)?.len().div_ceil(piece)).map(|number| number * piece)
        {
            let own_piece =
                |step| Ok(cut.block(launch, input, self.behind(step + 1))?.chunk(offset, piece));
            let mut partial = own_piece(0)?;
            for step in 1..launch.ranks() {
                let own = own_piece(step)?;
                let into = if step + 1 == launch.ranks() {
                    result.chunk(offset, piece)
                } else {
                    self.part(1)?.slice(0, own.len())?
                };
                pairwise.combine(
                    whole(next, partial),
                    previous,
                    [own, into],
                    operator,
                    false,
                    None,
                )?;
                partial = into;
            }
        }
        Ok(())
    }

    /// Every rank has its own block of `output`, and gets the others.
    pub(super) fn spread_blocks(
        &self,
        output: Local<'a>,
        cut: Cut,
        algorithm: Algorithm,
    ) -> Result {
        let (launch, all) = (self.launch, self.all());
        let at_peer = |peer, block| cut.block(launch, self.peers(Peers::Output, peer)?, block);
        if algorithm != Algorithm::Ring {
            let offer = whole(all, cut.block(launch, output, self.place())?);
            return self.gather(
                offer,
                Share { ranks: all, buffer: output, cut },
                self.direct(&|peer| at_peer(peer, peer)),
            );
        }
        let (next, previous) = (Ranks::one(self.ahead(1)), Ranks::one(self.behind(1)));
        (1..launch.ranks()).try_for_each(|step| {
            let (passed_on, arriving) = (self.behind(step - 1), self.behind(step));
            let (offer, wanted) = (
                whole(next, cut.block(launch, output, passed_on)?),
                whole(previous, cut.block(launch, output, arriving)?),
            );
            self.gather(offer, wanted, self.direct(&|peer| at_peer(peer, arriving)))
        })
    }

    /// Ranks past the largest power of two give their input to a partner, and get the result from it.
    #[inline(never)]
    fn all_reduce_by_doubling(
        &self,
        input: Local<'a>,
        output: Local<'a>,
        operator: Operator,
    ) -> Result {
        let (rank, ranks, pairwise) =
            (self.launch.rank(), self.launch.ranks(), Self { most_operands: 2, ..*self });
        let core = 1 << ranks.ilog2();
        let outer = if rank ^ core < ranks { Ranks::one(rank ^ core) } else { Ranks::NONE };
        let nothing = output.chunk(0, 0);
        if rank >= core {
            pairwise.combine(
                whole(outer, input),
                Ranks::NONE,
                [nothing; 2],
                operator,
                false,
                None,
            )?;
            return self.gather(whole(Ranks::NONE, nothing), whole(outer, output), None);
        }
        pairwise.combine(
            whole(Ranks::NONE, nothing),
            outer,
            [input, output],
            operator,
            false,
            None,
        )?;
        for partner in doublings(core).map(|distance| Ranks::one(rank ^ distance)) {
            pairwise.combine(whole(partner, output), partner, [output; 2], operator, true, None)?;
        }
        self.gather(whole(outer, output), whole(Ranks::NONE, nothing), None)
    }

    /// Each rank's `output` becomes its block of `root`'s `input`.
    fn hand_out(&self, input: Local<'a>, cut: Cut, output: Local<'a>, root: u32) -> Result {
        let (launch, is_root, from) = (self.launch, self.launch.rank() == root, self.only(root)?);
        if is_root {
            launch.main().copy(output, cut.block(launch, input, root)?)?;
        }
        let offer =
            Share { ranks: if is_root { self.all() } else { Ranks::NONE }, buffer: input, cut };
        self.gather(offer, whole(from, output), self.direct(&|peer| self.own_block_of(peer, cut)))
    }

    fn swap_blocks(
        &self,
        (input, sent): (Local<'a>, Cut),
        (output, received): (Local<'a>, Cut),
        direct: Direct<'_, 'a>,
    ) -> Result {
        let (launch, ranks) = (self.launch, self.all());
        launch.main().copy(
            received.block(launch, output, launch.rank())?,
            sent.block(launch, input, launch.rank())?,
        )?;
        self.gather(
            Share { ranks, buffer: input, cut: sent },
            Share { ranks, buffer: output, cut: received },
            direct,
        )
    }

    /// One of the equal parts of the outbox.
    #[inline(always)]
    pub(super) fn part(&self, number: u64) -> Result<Local<'a>> {
        self.launch.outbox().slice(number * self.part_bytes, self.part_bytes)
    }

    fn all(&self) -> Ranks {
        self.team
    }

    fn only(&self, root: u32) -> Result<Ranks> {
        let exists = root < self.launch.ranks();
        exists.then(|| Ranks::one(root)).ok_or(Fault::BadArgument { index: 8, value: root.into() })
    }

    /// This rank's place in the team.
    #[inline(always)]
    pub(super) fn place(&self) -> u32 {
        self.launch.rank() - self.team.first
    }

    pub(super) fn ahead(&self, distance: u32) -> u32 {
        (self.launch.rank() + distance) % self.launch.ranks()
    }

    /// `distance` is at most the rank count.
    pub(super) fn behind(&self, distance: u32) -> u32 {
        self.ahead(self.launch.ranks() - distance)
    }

    fn direct<'f>(&self, offer_of: &'f dyn Fn(u32) -> Result<Remote<'a>>) -> Direct<'f, 'a> {
        self.offload.then_some(offer_of)
    }

    fn peers(&self, buffer: Peers, peer: u32) -> Result<Remote<'a>> {
        self.launch.remote(buffer as usize * self.launch.ranks() as usize + peer as usize)
    }

    /// This rank's block of a peer's input. The host has picked a listed one out already.
    fn own_block_of(&self, peer: u32, cut: Cut) -> Result<Remote<'a>> {
        let input = self.peers(Peers::Input, peer)?;
        if let Cut::Listed(_) = cut {
            Ok(input)
        } else {
            cut.block(self.launch, input, self.launch.rank())
        }
    }
}

pub(super) fn whole(ranks: Ranks, buffer: Local) -> Share {
    Share { ranks, buffer, cut: Cut::Whole }
}

#[inline(always)]
pub(super) fn even_cut(buffer: Local, blocks: u32, data_type: DataType) -> Cut {
    let bytes = buffer.len().div_ceil(blocks.max(1).into());
    Cut::Even(data_type.round_down(bytes + data_type.size() - 1))
}

/// 1, 2, 4 and so on, below `limit`.
fn doublings(limit: u32) -> impl Iterator<Item = u32> {
    (0..u32::BITS).map(|power| 1 << power).take_while(move |&distance| distance < limit)
}

/// See [`CollectiveArgs`].
pub fn collective_entry(launch: &Launch, args: &CollectiveArgs) -> Result {
    let (input, output, root) =
        (launch.local(0)?, launch.local(1)?, args.root.min(u32::MAX.into()) as u32);
    let algorithm = argument(1, args.algorithm, Algorithm::from_code)?;
    let operator = (
        argument(2, args.data_type, DataType::from_code)?,
        argument(3, args.op, ReduceOp::from_code)?,
    );
    let ops = Collectives {
        threads: args.threads.into(),
        offload: args.offload != 0,
        strict: args.strict != 0,
        ..Collectives::new(launch)
    };
    let (sent, received) = (Cut::Listed(0), Cut::Listed(2));
    let picked_out = |peer| ops.peers(Peers::Input, peer);
    match argument(0, args.collective, Collective::from_code)? {
        Collective::AllReduce => ops.all_reduce(input, output, operator, algorithm),
        Collective::Reduce => ops.reduce(input, output, operator, root),
        Collective::ReduceScatter => ops.reduce_scatter(input, output, operator, algorithm),
        Collective::ReduceScatterV => {
            ops.reduce_blocks(input, sent, output, operator, Algorithm::OneShot)
        }
        Collective::AllGather => ops.all_gather(input, output, algorithm),
        Collective::AllGatherV => {
            ops.swap_blocks((input, Cut::Whole), (output, received), ops.direct(&picked_out))
        }
        Collective::Broadcast => ops.broadcast(output, root, algorithm),
        Collective::Scatter => ops.scatter(input, output, root),
        Collective::AllToAll => ops.all_to_all(input, output),
        Collective::AllToAllV => {
            ops.swap_blocks((input, sent), (output, received), ops.direct(&picked_out))
        }
        _ => ops.barrier(),
    }
}
