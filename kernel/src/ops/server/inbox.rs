//! Waits for the client's messages, and checks that each has arrived whole.

use core::cell::Cell;
use core::mem::offset_of;

use aicpu_shared::mc2_server::area::{self, SLOTS};
use aicpu_shared::mc2_server::message::{Extension, Kind, MAX_RANKS, Message, TAKEN, VALID};
use aicpu_shared::mc2_server::problem::Problem;

use super::session::Session;
use crate::{ExecStatus, Fault, Result, Timeout};

/// A client writes a message in microseconds, so one that is incomplete for this long stays so.
const TORN_SECONDS: u32 = 10;

/// The four lists of an [`Extension`].
type Lists = [[u64; MAX_RANKS]; 4];

impl Session<'_, '_> {
    /// Blocks until `arrived`. The time in which the client may be waiting for us does not count.
    #[inline(never)]
    pub fn wait_for_client(&self, arrived: &mut dyn FnMut() -> Result<bool>) -> Result<bool> {
        while !self.launch.poll_until(self.timeout(), &mut *arrived)? {
            let was_busy = Cell::new(false);
            let note = |_: &_| {
                was_busy.set(true);
                ExecStatus::Continue
            };
            // Each wait in the queue has a limit of its own, and its diagnosis says more than ours.
            self.launch.with_exec_status(note, || self.launch.main().join(Timeout::Never))?;
            if !was_busy.get() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn no_message(&self, number: u32) -> Fault {
        Fault::NoMessage { message: number.into(), seconds: self.args.timeout.into() }
    }

    /// Whether the client has posted the message with this `number`.
    pub fn is_posted(&self, number: u32) -> Result<bool> {
        Ok(self.area.peek::<u32>(state_of(number))? == VALID)
    }

    /// Reads a message that has been posted.
    #[inline(never)]
    pub fn read(&self, number: u32) -> Result<(Kind, Message)> {
        let mut message = self.area.peek::<Message>(area::message(number))?;
        let is_whole = message.is_whole()
            || self.wait_until_whole(&mut || {
                message = self.area.peek(area::message(number))?;
                Ok(message.is_whole())
            })?;
        if !is_whole {
            return Err(Problem::Torn.of(number, message.check ^ message.expected_check()));
        }
        let kind = message.kind().ok_or(Problem::Kind.of(number, message.kind))?;
        if number % SLOTS == SLOTS - 1 && kind != Kind::Finalize {
            return Err(Problem::LastSlot.of(number, message.kind));
        }
        Ok((kind, message))
    }

    /// Marks a message as taken.
    pub fn take(&self, number: u32) -> Result {
        self.area.store(state_of(number), TAKEN)
    }

    /// Reads and takes the extension of the message in `slot`.
    #[inline(never)]
    pub fn take_extension(&self, slot: u32, lists: &mut Lists) -> Result {
        const CHUNK: usize = 32;
        let (start, ranks) = (area::extension(slot), self.launch.ranks() as usize);
        if ranks > MAX_RANKS {
            return Err(Problem::Ranks.of(slot, ranks as u64));
        }
        let (state_at, mut difference) = (start + offset_of!(Extension, state) as u64, 0);
        let is_whole = self.wait_until_whole(&mut || {
            let [state, check]: [u64; 2] = self.area.peek(state_at)?;
            difference = check ^ u64::from(VALID);
            for (list, first) in lists.iter_mut().zip((start..).step_by(8 * MAX_RANKS)) {
                let chunks = list.as_chunks_mut::<CHUNK>().0.iter_mut().take(ranks.div_ceil(CHUNK));
                for (chunk, offset) in chunks.zip((first..).step_by(8 * CHUNK)) {
                    *chunk = self.area.peek(offset)?;
                }
                list.iter().take(ranks).for_each(|number| difference ^= number);
            }
            Ok(state == u64::from(VALID) && difference == 0)
        })?;
        if !is_whole {
            return Err(Problem::TornExtension.of(slot, difference));
        }
        self.area.store(state_at, u64::from(TAKEN))
    }

    #[inline(never)]
    fn wait_until_whole(&self, is_whole: &mut dyn FnMut() -> Result<bool>) -> Result<bool> {
        let seconds = match self.args.timeout {
            shorter @ 1..TORN_SECONDS => shorter,
            _ => TORN_SECONDS,
        };
        self.launch.poll_until(Timeout::from_wire(seconds), is_whole)
    }
}

fn state_of(number: u32) -> u64 {
    area::message(number) + offset_of!(Message, state) as u64
}
