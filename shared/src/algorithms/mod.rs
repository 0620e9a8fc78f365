//! The collective algorithms, each written once as a schedule of [`Steps`].
//!
//! The kernel runs a schedule with steps that write queue entries. The host runs the same schedule
//! with steps that only count, and so learns which peers and staging memory it needs and what it
//! costs. To add an algorithm, write its file and add a line to the table below.
//!
//! Lowest first: `span`, `call`, `group`, `staging` and `steps` are the vocabulary. A schedule takes one
//! `piece` of the data through its stages, and `pipeline` runs it for every piece. `hops` and `grid`
//! are what the algorithms share.

mod call;
mod definition;
mod grid;
mod group;
mod hops;
mod piece;
mod pipeline;
mod span;
mod staging;
mod steps;

pub use call::{Call, Listed, piece_bytes};
pub use definition::Definition;
pub use group::{Distances, Grid, Group, Route};
pub use piece::Footprint;
pub use pipeline::{Cut, Method};
pub use span::{Memory, Span, Transfer};
pub use steps::{Access, Exchange, Helpers, OwnTransfer, Steps};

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
    /// Each byte goes straight from the rank that has it to the ranks that need it.
    OneShot = 0, "one-shot", mod one_shot;
    /// Each rank first gets one share of the result, and then the others read it.
    TwoShot = 1, "two-shot", mod two_shot;
    /// Blocks pass from neighbour to neighbour, so a rank needs only two channels.
    Ring = 2, "ring", mod ring;
    /// Partners at doubling distances combine everything, in a logarithmic number of steps.
    Doubling = 3, "doubling", mod doubling;
    /// Ranks work inside each server, and then with the ranks at the same position in the others.
    TwoLevel = 4, "two-level", mod two_level;
    /// As `TwoLevel`, while a share of the bytes takes the two levels in the other order.
    TwoAxis = 5, "two-axis", mod two_axis;
    /// As `TwoLevel`, while a share of the bytes goes straight between the servers' ranks.
    Hybrid = 6, "hybrid", mod hybrid;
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
