//! The collective calls, and the checks of their arguments.

use super::blocks::{Blocks, Data, exchange_blocks};
use super::collective_request::Request;
use crate::{Buffer, Collective, Communicator, Element, ReduceOp, Result, Stream, require};

/// Every rank calls each of these, in the same order and with the same type, counts, operator and
/// root. A floating-point result has the same bits on every rank and in every run.
impl Communicator {
    /// Every rank gets the reduction of all inputs. `input` and `output` may be the same buffer.
    pub fn all_reduce<T: Element>(
        &self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        op: ReduceOp,
        stream: &Stream,
    ) -> Result {
        let request = Request::new(self, Collective::AllReduce, input.into(), output.into());
        request.sized(1, 1)?.in_place_at(0)?.reducing(op).queue(stream)
    }

    /// `root` gets the reduction of all inputs, and only it needs an `output`, which may be its
    /// `input`.
    pub fn reduce<T: Element>(
        &self,
        input: &Buffer<T>,
        output: Option<&Buffer<T>>,
        op: ReduceOp,
        root: u32,
        stream: &Stream,
    ) -> Result {
        let output = self.roots_buffer("output", output.map(Data::from), root, input.into())?;
        let request = Request::new(self, Collective::Reduce, input.into(), output);
        request
            .sized(1, (self.rank() == root).into())?
            .in_place_at(0)?
            .reducing(op)
            .rooted(root)
            .queue(stream)
    }

    /// `input` has a block for each rank, and each gets the reduction of its own. `output` may be
    /// this rank's block of `input`.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        op: ReduceOp,
        stream: &Stream,
    ) -> Result {
        let request = Request::new(self, Collective::ReduceScatter, input.into(), output.into());
        request.sized(self.ranks(), 1)?.in_place_at(self.rank())?.reducing(op).queue(stream)
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with `blocks` of any size, and not in place.
    pub fn reduce_scatter_v<T: Element>(
        &self,
        input: &Buffer<T>,
        blocks: &Blocks,
        output: &Buffer<T>,
        op: ReduceOp,
        stream: &Stream,
    ) -> Result {
        self.check_own_block("input", input.len(), blocks, false, output.len())?;
        let request = Request::new(self, Collective::ReduceScatterV, input.into(), output.into());
        request
            .uneven([blocks.clone(), Blocks::repeated(output.len(), self.ranks())])?
            .reducing(op)
            .queue(stream)
    }

    /// `output` gets every rank's input, in rank order. `input` may be this rank's block of it.
    pub fn all_gather<T: Element>(
        &self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        stream: &Stream,
    ) -> Result {
        let request = Request::new(self, Collective::AllGather, input.into(), output.into());
        request.sized(1, self.ranks())?.in_place_at(self.rank())?.queue(stream)
    }

    /// As [`all_gather`](Self::all_gather), with `blocks` of any size, and not in place.
    pub fn all_gather_v<T: Element>(
        &self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        blocks: &Blocks,
        stream: &Stream,
    ) -> Result {
        self.check_own_block("output", output.len(), blocks, true, input.len())?;
        let request = Request::new(self, Collective::AllGatherV, input.into(), output.into());
        request.uneven([Blocks::repeated(input.len(), self.ranks()), blocks.clone()])?.queue(stream)
    }

    /// Every rank's `data` becomes `root`'s.
    pub fn broadcast<T: Element>(&self, data: &Buffer<T>, root: u32, stream: &Stream) -> Result {
        self.rank.require_peer("root", root)?;
        Request::new(self, Collective::Broadcast, data.into(), data.into())
            .sized(1, 1)?
            .rooted(root)
            .queue(stream)
    }

    /// Each rank gets its block of `root`'s `input`, which only `root` needs. Its `output` may be
    /// its own block.
    pub fn scatter<T: Element>(
        &self,
        input: Option<&Buffer<T>>,
        output: &Buffer<T>,
        root: u32,
        stream: &Stream,
    ) -> Result {
        let input = self.roots_buffer("input", input.map(Data::from), root, output.into())?;
        let blocks = if self.rank() == root { self.ranks() } else { 0 };
        Request::new(self, Collective::Scatter, input, output.into())
            .sized(blocks, 1)?
            .in_place_at(root)?
            .rooted(root)
            .queue(stream)
    }

    /// Block `j` of rank `i`'s input becomes block `i` of rank `j`'s output. Not in place.
    pub fn all_to_all<T: Element>(
        &self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        stream: &Stream,
    ) -> Result {
        let (input, output) = (Data::from(input), Data::from(output));
        exchange_blocks(&self.rank, [&input, &output], [input.count(), output.count()], None)?;
        Request::new(self, Collective::AllToAll, input, output)
            .sized(self.ranks(), self.ranks())?
            .queue(stream)
    }

    /// As [`all_to_all`](Self::all_to_all), with blocks of any size and place.
    pub fn all_to_all_v<T: Element>(
        &self,
        input: &Buffer<T>,
        sent: &Blocks,
        output: &Buffer<T>,
        received: &Blocks,
        stream: &Stream,
    ) -> Result {
        let (input, output) = (Data::from(input), Data::from(output));
        let blocks = exchange_blocks(
            &self.rank,
            [&input, &output],
            [input.count(), output.count()],
            Some([sent, received]),
        )?;
        Request::new(self, Collective::AllToAllV, input, output).uneven(blocks)?.queue(stream)
    }

    /// As [`all_to_all_v`](Self::all_to_all_v), where rank `i` sends `counts[i * ranks + j]`
    /// elements to rank `j`, and the blocks are packed in rank order.
    pub fn all_to_all_vc<T: Element>(
        &self,
        input: &Buffer<T>,
        counts: &[usize],
        output: &Buffer<T>,
        stream: &Stream,
    ) -> Result {
        let (own, ranks) = (self.rank() as usize, self.ranks() as usize);
        require!(
            counts.len() == ranks * ranks,
            "{ranks} ranks need {} counts, not {}",
            ranks * ranks,
            counts.len()
        );
        let sent = Blocks::packed((0..ranks).map(|peer| counts[own * ranks + peer]));
        self.all_to_all_v(
            input,
            &sent,
            output,
            &Blocks::packed((0..ranks).map(|peer| counts[peer * ranks + own])),
            stream,
        )
    }

    /// Queues a barrier: no rank's stream passes it before every rank's stream has reached it.
    pub fn barrier(&self, stream: &Stream) -> Result {
        let nothing =
            Data::from(&Buffer::<u8>::new(self.rank.endpoint().staging.inbox.chunk(0, 0)));
        Request::new(self, Collective::Barrier, nothing.clone(), nothing).queue(stream)
    }

    /// Returns the buffer that only the root passes. Other ranks get an empty slice of `other`.
    fn roots_buffer(
        &self,
        what: &str,
        buffer: Option<Data>,
        root: u32,
        other: Data,
    ) -> Result<Data> {
        self.rank.require_peer("root", root)?;
        require!(
            self.rank() != root || buffer.is_some(),
            "rank {root} is the root, so it needs an {what}"
        );
        Ok(buffer
            .filter(|_| self.rank() == root)
            .unwrap_or(Data { region: other.region.chunk(0, 0), ..other }))
    }

    /// Validates `blocks`, and that this rank's block has the length of its own buffer.
    fn check_own_block(
        &self,
        what: &str,
        len: usize,
        blocks: &Blocks,
        written: bool,
        own_len: usize,
    ) -> Result {
        blocks.check(what, len as u64, self.ranks(), written)?;
        let (rank, block) = (self.rank(), blocks.0[self.rank() as usize].1);
        require!(
            block == own_len as u64,
            "block {rank} of the {what} has {block} elements, but rank {rank}'s own buffer has {own_len}"
        );
        Ok(())
    }
}
