//! What the host has given one launch of the server.

use aicpu_shared::Collective;
use aicpu_shared::mc2_server::context::Chip;
use aicpu_shared::mc2_server::message::Message;
use aicpu_shared::mc2_server::problem::Problem;
use aicpu_shared::mc2_server::{area, tiling};
use aicpu_shared::operator::{CollectiveArgs, Mc2Server};

use super::super::argument;
use crate::{Fault, Launch, Local, Mc2Handler, Pacing, Result, Timeout};

pub struct Session<'l, 'a> {
    pub launch: &'l Launch<'a>,
    pub args: &'l Mc2Server,
    pub chip: Chip,
    /// The message area of this launch's group.
    pub area: Local<'a>,
}

impl<'l, 'a> Session<'l, 'a> {
    pub fn new(launch: &'l Launch<'a>, args: &'l Mc2Server) -> Result<Self> {
        let area = launch.local(args.group.into())?;
        launch.name(area, "the MC2 message area");
        Ok(Self { launch, args, chip: argument(0, args.chip, Chip::from_code)?, area })
    }

    /// How long the server waits for its client.
    pub fn timeout(&self) -> Timeout {
        Timeout::from_wire(self.args.timeout)
    }

    /// The `len` bytes at an address that the client has given, if they lie in one of the buffers.
    #[inline(never)]
    pub fn find(&self, address: u64, len: u64) -> Option<Local<'a>> {
        if len == 0 {
            return Some(self.area.chunk(0, 0));
        }
        let buffers = (self.args.groups.into()..).map_while(|index| self.launch.local(index).ok());
        let part =
            |buffer: Local<'a>| buffer.slice(address.checked_sub(buffer.address())?, len).ok();
        buffers.filter_map(part).next()
    }

    /// As [`find`](Self::find), for memory that this `turn` of a message uses.
    pub fn buffer(&self, (message, turn): (u32, u32), address: u64, len: u64) -> Result<Local<'a>> {
        self.find(address, len).ok_or(outside(message, turn, address))
    }

    /// The operation block that the message with this `number` refers to.
    #[inline(never)]
    pub fn operation(&self, number: u32, message: &Message) -> Result<tiling::Operation> {
        let reference = message.type_or_tiling;
        let found = match message.version {
            0 => Some(0),
            1 => self.find(reference, 4).and_then(|block| block.load::<u32>(0).ok()),
            // The key of version 3 is ours to choose, and is the offset too.
            2 | 3 => (Mc2Server::PLAN_WORDS..)
                .map_while(|index| self.launch.word(index).ok())
                .find_map(|word| (word >> 32 == reference).then_some(word as u32)),
            other => return Err(Problem::Version.of(number, other)),
        };
        Ok(zerocopy::transmute!(found.ok_or(Problem::Tiling.of(number, reference))?))
    }

    /// How the host has planned `collective` for calls of about `bytes`.
    #[inline(never)]
    pub fn plan(&self, collective: Collective, bytes: u64) -> Result<CollectiveArgs> {
        let (index, planned_bytes) = Mc2Server::plan_for(collective, bytes);
        let word = |part| self.launch.word(4 * index + part);
        let mut plan: CollectiveArgs =
            zerocopy::transmute!([word(0)?, word(1)?, word(2)?, word(3)?]);
        // A smaller call keeps the number of pieces, so that its ranks still share the work evenly.
        if bytes < planned_bytes {
            let scaled = |piece: u64| (piece * bytes).div_ceil(planned_bytes).next_multiple_of(4);
            plan.piece_bytes = plan.piece_bytes.map(scaled);
        }
        Ok(plan)
    }

    /// Paces the main thread through the counts of the message in `slot`.
    pub fn handler(&self, slot: u32, pacing: Pacing) -> Result<Mc2Handler<'l, 'a>> {
        let offsets = [area::commit(slot), area::finish(slot), area::TURN_TABLE];
        Mc2Handler::of_message(self.launch.main(), (self.area, offsets), pacing, Some(slot))
    }
}

pub fn outside(message: u32, turn: u32, address: u64) -> Fault {
    Fault::MessageOutOfBounds { message: message.into(), turn: turn.into(), address }
}
