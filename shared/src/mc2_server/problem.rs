//! What can be wrong with a client's message, in words.

use core::fmt;

use super::area::SLOTS;
use crate::data::numbered;

numbered! {
    /// What is wrong with a message. Its name is a sentence, in which `{}` stands for a value, and
    /// `{x}` for one in hexadecimal.
    Problem {
        /// It stayed incomplete.
        Torn = 0, "it is torn: its check word differs from the xor of its other words by {x}";
        /// Its extension did.
        TornExtension = 1, "its extension is torn or missing: the check word differs from the xor of its other words by {x}";
        /// Its type.
        Kind = 2, "its type is {}, which the server does not have on this chip and in this mode";
        /// Its version.
        Version = 3, "its version is {}, and the server knows 0 to 3";
        /// Its data type.
        DataType = 4, "its data type is {}, which the server does not have for this operation";
        /// Its reduction.
        Op = 5, "its reduction is {}, and the server has only sum, max and min";
        /// Its number of repeats.
        Repeats = 6, "it has {} repeats";
        /// Its stride.
        Stride = 7, "its stride is {}, which must be 0 in an AlltoAllV, and otherwise 0 or at least the count";
        /// Its tiling reference.
        Tiling = 8, "its tiling reference {x} names no operation block of the launch's tiling";
        /// The step size of its operation block.
        StepSize = 9, "its step size is {}, but only an AlltoAllV has steps, and their size divides the rank count";
        /// The size of its communicator.
        Ranks = 10, "it has blocks for {} ranks, and the limit is 256";
        /// What a group sync waits for.
        Group = 11, "it waits for group {}, which is not another group of the launch";
        /// What a group sync waits for.
        Handle = 12, "it waits for handle {}, which that group did not prepare in time";
        /// Its place in the ring.
        LastSlot = 13, "its type is {}, but the last slot of a ring is for the Finalize";
        /// The counts of an AlltoAllV.
        OwnBlock = 14, "it sends its own rank {} elements, and expects another number from it";
    }
}

impl Problem {
    /// Writes the problem with its `value`.
    pub(crate) fn write(self, f: &mut fmt::Formatter<'_>, value: u64) -> fmt::Result {
        match (self.name().split_once("{}"), self.name().split_once("{x}")) {
            (Some((before, after)), _) => write!(f, "{before}{value}{after}"),
            (_, Some((before, after))) => write!(f, "{before}{value:#x}{after}"),
            _ => f.write_str(self.name()),
        }
    }
}

/// Displays a message's number as its slot, and its queue unless that is the first.
pub(crate) struct Number(pub u64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0 % u64::from(SLOTS), self.0 / u64::from(SLOTS)) {
            (slot, 0) => write!(f, "MC2 message {slot}"),
            (slot, queue) => write!(f, "MC2 message {slot} of queue {queue}"),
        }
    }
}
