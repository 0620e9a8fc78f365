//! The collective algorithms, each written once as a schedule of [`Steps`].
//!
//! The kernel runs a schedule with steps that write queue entries. The host runs the same schedule
//! with steps that only count, and so learns which peers, threads and staging memory it needs and
//! what it costs. To add an algorithm, write its file and add a line to the table below.

mod buffers;
mod call;
mod mesh;
mod steps;

pub use buffers::{Blocks, List, Memory, Ranks, Span, Split};
pub use call::{Call, Definition, Offload, Schedule, piece_bytes, staging_part_bytes};
pub use steps::{Direct, Exchange, Order, Steps};

use crate::Collective;
use crate::data::numbered;

/// Declares each algorithm's module, its member of [`Algorithm`], and the link between them.
macro_rules! algorithms {
    ($($(#[$doc:meta])* $member:ident = $code:literal, $name:literal, mod $file:ident;)*) => {
        $(mod $file;)*

        numbered! {
            /// How a collective is carried out.
            Algorithm { $($(#[$doc])* $member = $code, $name;)* }
        }

        impl Algorithm {
            /// Its schedules, and what it declares about them.
            #[doc(hidden)]
            pub const fn definition(self) -> &'static Definition {
                match self { $(Self::$member => &$file::DEFINITION,)* }
            }
        }
    };
}

algorithms! {
    /// Each rank reads all that it needs straight from the ranks that have it.
    OneShot = 0, "one-shot", mod one_shot;
    /// Each rank first gets one block of the result, and then the others read it.
    TwoShot = 1, "two-shot", mod two_shot;
    /// Blocks pass from neighbour to neighbour, so a rank needs only two channels.
    Ring = 2, "ring", mod ring;
    /// Partners at doubling distances combine everything, in a logarithmic number of steps.
    Doubling = 3, "doubling", mod doubling;
    /// Ranks work inside each server, and then with the ranks at the same position in the others.
    TwoLevel = 4, "two-level", mod two_level;
}

impl Algorithm {
    /// Its schedule for `collective`, if it has one.
    #[doc(hidden)]
    pub const fn schedule(self, collective: Collective) -> Option<Schedule> {
        let mut schedules = self.definition().schedules;
        while let [(implemented, schedule), rest @ ..] = schedules {
            if *implemented as u8 == collective as u8 {
                return Some(*schedule);
            }
            schedules = rest;
        }
        None
    }
}

impl Collective {
    /// The algorithms that it has.
    pub const fn algorithms(self) -> &'static [Algorithm] {
        let (algorithms, count) = &ALGORITHMS_BY_COLLECTIVE[self as usize];
        // `split_at` could panic, which the standard kernel may not.
        match algorithms.split_at_checked(*count) {
            Some((listed, _)) => listed,
            None => algorithms,
        }
    }
}

/// A fixed array, and how many of its first members count.
type AlgorithmList = ([Algorithm; Algorithm::ALL.len()], usize);

/// Each collective's algorithms, computed from the table above. The index is its wire number.
const ALGORITHMS_BY_COLLECTIVE: &[AlgorithmList; 32] = &{
    let mut table = [([Algorithm::OneShot; _], 0); _];
    let mut algorithms = Algorithm::ALL;
    while let [algorithm, later @ ..] = algorithms {
        let mut schedules = algorithm.definition().schedules;
        while let [(collective, _), rest @ ..] = schedules {
            let (list, count): &mut AlgorithmList = &mut table[*collective as usize];
            list[*count] = *algorithm;
            *count += 1;
            schedules = rest;
        }
        algorithms = later;
    }
    table
};
