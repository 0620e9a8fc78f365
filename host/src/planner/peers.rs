//! The ranks to which a schedule needs channels.

use std::collections::BTreeSet;

use aicpu_shared::Fault;
use aicpu_shared::algorithms::{Call, Exchange, Method, Steps};

/// In a piece this long, no rank's share is empty.
const LONG_PIECE: u64 = 1 << 32;

/// The peers of `call.rank`, whatever the size of the call.
pub fn peers(method: Method, call: &Call) -> BTreeSet<u32> {
    let (call, mut found) = (Call { bytes: LONG_PIECE, ..*call }, Peers::default());
    for &route in method.routes {
        method.follow_piece(&call, &mut found, route, LONG_PIECE);
    }
    found.0
}

#[derive(Default)]
struct Peers(BTreeSet<u32>);

impl Steps for Peers {
    fn exchange(&mut self, exchange: &Exchange) -> Result<(), Fault> {
        self.0.extend(exchange.own_transfers().map(|own| own.peer));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Algorithm, Collective, DataType};

    fn peers_of(
        collective: Collective,
        algorithm: Algorithm,
        [ranks, team_size]: [u32; 2],
        rank: u32,
    ) -> Vec<u32> {
        let call = Call {
            collective,
            rank,
            ranks,
            team_size,
            root: ranks - 1,
            bytes: 4,
            stride: 4,
            data_type: DataType::F32,
            is_strict: false,
            chain: 1,
            listed: None,
        };
        Vec::from_iter(peers(algorithm.definition().method(collective, false).unwrap(), &call))
    }

    /// HCCL connects a channel only if both of its ends ask for it.
    #[test]
    fn the_ranks_of_every_algorithm_agree_on_their_channels() {
        for &collective in Collective::ALL {
            assert!(!collective.algorithms().is_empty(), "{collective} has no algorithm");
            for &algorithm in collective.algorithms() {
                for shape @ [ranks, _] in [[2, 2], [3, 1], [6, 3], [12, 4], [16, 8], [23, 23]] {
                    let all = Vec::from_iter(
                        (0..ranks).map(|rank| peers_of(collective, algorithm, shape, rank)),
                    );
                    for (rank, own) in (0..).zip(&all) {
                        let answers = |&peer: &u32| all[peer as usize].contains(&rank);
                        let case = format!("{algorithm} {collective} on {shape:?}, rank {rank}");
                        assert!(!own.is_empty() && own.iter().all(answers), "{case}");
                    }
                }
            }
        }
    }

    #[test]
    fn an_all_reduce_has_the_peers_of_its_textbook_form() {
        for (algorithm, peers) in [
            (Algorithm::OneShot, &[0, 1, 2, 3, 4, 6, 7][..]),
            (Algorithm::TwoShot, &[0, 1, 2, 3, 4, 6, 7]),
            (Algorithm::Ring, &[4, 6]),
            (Algorithm::Doubling, &[1, 4, 7]),
            (Algorithm::TwoLevel, &[1, 4, 6, 7]),
            (Algorithm::TwoAxis, &[1, 4, 6, 7]),
        ] {
            assert_eq!(peers_of(Collective::AllReduce, algorithm, [8, 4], 5), peers, "{algorithm}");
        }
    }
}
