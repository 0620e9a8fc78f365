//! Compares the links with a plain model that keeps the end of every transfer up to date.

use aicpu_runtime::{Figures, Soc};
use aicpu_shared::LinkType;
use slotmap::SlotMap;

use crate::engine::{Action, Agenda, QueueKey, Time};
use crate::hw::{Links, Route};

struct Transfer {
    key: QueueKey,
    /// The sender and the receiver.
    ports: [usize; 2],
    left: f64,
    rate: f64,
    since: Time,
    /// Its end, and a number that orders equal ends by when they were set.
    end: (Time, u64),
}

#[derive(Default)]
struct Model {
    transfers: Vec<Transfer>,
    serial: u64,
}

impl Model {
    fn update(&mut self, changed: [usize; 2], bandwidth: f64, now: Time) {
        let all = Vec::from_iter(self.transfers.iter().map(|transfer| transfer.ports));
        for (side, port) in changed.into_iter().enumerate() {
            for own in self.transfers.iter_mut().filter(|it| it.ports[side] == port) {
                let sharers = |at: usize| all.iter().filter(|it| it[at] == own.ports[at]).count();
                let rate = bandwidth / sharers(0).max(sharers(1)) as f64;
                if rate != own.rate {
                    self.serial += 1;
                    own.left = (own.left - own.rate * (now - own.since) as f64).max(0.0);
                    own.end = (now + (own.left / rate).round() as Time, self.serial);
                    (own.rate, own.since) = (rate, now);
                }
            }
        }
    }
}

/// Runs the agenda until a transfer ends.
fn next_end(links: &mut Links, agenda: &mut Agenda) -> QueueKey {
    loop {
        let Some((turn, Action::FinishFlow(resource))) = agenda.next_work() else {
            panic!("no transfer will end");
        };
        if links.confirm_end(agenda, resource, turn) {
            agenda.pop(true);
            return links.end_next(agenda, resource);
        }
        agenda.skip_work();
    }
}

#[test]
fn transfers_that_share_ports_end_when_and_in_the_order_that_a_plain_model_says() {
    let (figures, mut random) =
        (Figures::new(Soc::A3, LinkType::Hccs), fastrand::Rng::with_seed(1));
    let (mut links, mut agenda, mut model) = <(Links, Agenda, Model)>::default();
    let mut keys = SlotMap::<QueueKey, ()>::default();
    for _ in 0..10_000 {
        let ports = if random.usize(..24) >= model.transfers.len() {
            let (key, ports) = (keys.insert(()), [random.usize(..4), random.usize(..4)]);
            let bytes = random.choice([0, 4096, 4096, 1 << 20, 3 << 20]).unwrap();
            let route = Route::between_servers(&figures, ports[0], ports[1], LinkType::Hccs);
            links.start(&mut agenda, key, route, bytes, 1.0);
            let (left, since) = (bytes as f64, agenda.model_time());
            model.transfers.push(Transfer { key, ports, left, rate: 0.0, since, end: (0, 0) });
            ports
        } else if random.u8(..8) == 0 {
            let aborted = model.transfers.remove(random.usize(..model.transfers.len()));
            links.end(&mut agenda, aborted.key);
            aborted.ports
        } else {
            let first = (0..model.transfers.len()).min_by_key(|&at| model.transfers[at].end);
            let Transfer { key, ports, end, .. } = model.transfers.remove(first.unwrap());
            assert_eq!((next_end(&mut links, &mut agenda), agenda.model_time()), (key, end.0));
            ports
        };
        model.update(ports, figures.network_gbps, agenda.model_time());
    }
}
