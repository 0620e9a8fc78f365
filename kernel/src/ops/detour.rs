//! The transfers of an exchange over links that lack some kinds. Each exchange has handshakes of its
//! own here, and a transfer may pass through its spare staging memory at one end.
//!
//! | Link | Asked for | Made as |
//! |---|---|---|
//! | PCIe | a read | that |
//! | PCIe | a write | the sender copies to its spare, and the receiver reads |
//! | hosted RoCE | a write | the sender copies to its spare, and writes |
//! | hosted RoCE | a read | the sender writes, and the receiver copies from its spare |

use aicpu_shared::algorithms::{Access, Exchange, OwnTransfer, Transfer};

use super::compact::Compact;
use super::mover::{Mover, Peer};
use crate::{LinkType, NotifyIndex, Result};

/// On a RoCE channel: "your write has arrived". Only then is its source free. Such a communicator
/// has one pipeline, so this notify is not the second's.
const CONFIRMED: NotifyIndex = NotifyIndex(2);

/// The parts of a transfer. A rank makes each for all its peers before it goes on to the next.
#[derive(Clone, Copy)]
enum Phase {
    Offer,
    Move,
    Accept,
    Confirm,
}

#[cold]
#[inline(never)]
pub fn run(mover: &Mover, exchange: &Exchange) -> Result {
    for phase in [Phase::Offer, Phase::Move, Phase::Accept, Phase::Confirm] {
        for own in exchange.own_transfers() {
            let peer = mover.peer(own.peer, mover.thread_for(own.peer))?;
            if mover.needs_detour(peer.channel) {
                queue(mover, peer, (exchange.access, &own), phase)?;
            }
        }
    }
    Ok(())
}

/// Queues one end's tasks for one phase.
#[inline(never)]
fn queue(mover: &Mover, peer: Peer, (asked, own): (Access, &OwnTransfer), phase: Phase) -> Result {
    let (Peer { thread, channel }, [ready, done]) = (peer, mover.notifies());
    let OwnTransfer { is_sent, transfer, spare, .. } = *own;
    let (into_spare, from_spare) =
        (Transfer { to: spare, ..transfer }, Transfer { from: spare, ..transfer });
    let is_roce = channel.link() == LinkType::Roce;
    let (is_active, sender_copies) = (is_sent == is_roce, asked != Access::Read);
    let receiver_copies = is_roce && !sender_copies;
    let compact = Compact(thread);
    match phase {
        Phase::Offer => {
            if is_sent && sender_copies {
                mover.copy(thread, &into_spare)?;
            }
            if is_active { Ok(()) } else { compact.record_peer(channel, ready) }
        }
        Phase::Move if is_active => {
            compact.wait_peer(channel, ready)?;
            let over_link = match (sender_copies, receiver_copies) {
                (true, _) => &from_spare,
                (_, true) => &into_spare,
                _ => &transfer,
            };
            mover.move_rows(peer, (is_roce, asked == Access::WriteReduce), over_link)?;
            compact.record_peer(channel, done)
        }
        Phase::Accept if !is_active => {
            compact.wait_peer(channel, done)?;
            if is_roce {
                compact.record_peer(channel, CONFIRMED)?;
            }
            if receiver_copies { mover.copy(thread, &from_spare) } else { Ok(()) }
        }
        Phase::Confirm if is_roce && is_sent => compact.wait_peer(channel, CONFIRMED),
        _ => Ok(()),
    }
}
