//! The work that each stage of a schedule gives to one rank's threads and links.

use aicpu_shared::Fault;
use aicpu_shared::algorithms::{
    Access, Call, Exchange, Grid, Helpers, Method, OwnTransfer, Route, Steps, Transfer,
};

use super::problem::{Machine, Shape};

/// The microseconds that some transfers take, one after the other.
#[derive(Clone, Copy, Default)]
pub struct Time {
    /// What does not depend on their size.
    pub latency: f64,
    /// What their bytes take if they share no link.
    pub moving: f64,
}

impl Time {
    fn of(transfer: &Transfer, latency: f64, gbps: f64) -> Self {
        let Transfer { from, .. } = transfer;
        let rows = if from.len == 0 { 0 } else { from.rows };
        Self { latency: f64::from(rows) * latency, moving: from.bytes() as f64 / gbps / 1e3 }
    }

    fn add(&mut self, other: Self, scale: f64) {
        self.latency += other.latency;
        self.moving += other.moving * scale;
    }
}

/// The work of one thread.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// The transfers that its peers queue, and those that it queues itself.
    pub queued: [Time; 2],
    /// The number of peers that queue some, and of those for which it does.
    pub peers: [u32; 2],
    /// The microseconds for which its busiest link of the mesh receives and sends. For the lead
    /// that can be the device's own memory.
    pub link: [f64; 2],
    /// Whether some transfers go through each of the [`Load::ports`].
    pub uses_port: [bool; 2],
}

/// The work of one stage, or of all the stages in a round.
#[derive(Clone, Default)]
pub struct Load {
    /// By the thread's number.
    pub threads: Vec<Work>,
    /// The microseconds for which the PCIe port and the network port receive and send.
    pub ports: [[f64; 2]; 2],
    /// The queue entries that move bytes.
    pub transfers: u32,
    pub has_exchange: bool,
}

impl Load {
    pub fn new(helpers: Helpers) -> Self {
        Self { threads: vec![Work::default(); helpers.threads() as usize], ..Self::default() }
    }

    /// Adds `other`, for a piece that is `scale` times as long.
    pub fn add(&mut self, other: &Self, scale: f64) {
        // Without an exchange, only the lead has work.
        let busy = if other.has_exchange { other.threads.len() } else { 1 };
        for (sum, more) in self.threads.iter_mut().zip(&other.threads[..busy]) {
            for side in 0..2 {
                sum.queued[side].add(more.queued[side], scale);
                // A round has one handshake with each peer, however many transfers it has.
                sum.peers[side] = sum.peers[side].max(more.peers[side]);
                sum.link[side] += more.link[side] * scale;
                sum.uses_port[side] |= more.uses_port[side];
            }
        }
        for (sum, more) in self.ports.as_flattened_mut().iter_mut().zip(other.ports.as_flattened())
        {
            *sum += more * scale;
        }
        self.transfers += other.transfers;
        self.has_exchange |= other.has_exchange;
    }
}

/// The load of each stage, for the piece of `len` bytes that `rank` takes along `route`.
pub fn stage_loads(
    (machine, shape, method): (&Machine, &Shape, Method),
    rank: u32,
    helpers: Helpers,
    (route, len): (Route, u64),
) -> Vec<Load> {
    let call = shape.call(machine.layout, rank);
    let teams = Route::MeshHeavy.grid(&call);
    let mut counter = Counter { machine, shape, call, teams, helpers, stages: Vec::new() };
    method.follow_piece(&call, &mut counter, route, len);
    counter.stages
}

struct Counter<'a> {
    machine: &'a Machine<'a>,
    shape: &'a Shape,
    call: Call<'static>,
    teams: Grid,
    helpers: Helpers,
    stages: Vec<Load>,
}

impl Counter<'_> {
    fn stage(&mut self) -> &mut Load {
        self.stages.last_mut().expect("every step is in a round")
    }

    fn add_to_lead(&mut self, transfer: &Transfer, latency: f64, gbps: f64) -> Result<(), Fault> {
        let (time, stage) = (Time::of(transfer, latency, gbps), self.stage());
        stage.threads[0].queued[1].add(time, 1.0);
        stage.threads[0].link[0] += time.moving;
        stage.transfers += transfer.from.rows;
        Ok(())
    }
}

impl Steps for Counter<'_> {
    fn copy(&mut self, transfer: &Transfer) -> Result<(), Fault> {
        self.add_to_lead(transfer, self.machine.figures.copy_us, self.machine.figures.copy_gbps)
    }

    fn reduce(&mut self, transfer: &Transfer) -> Result<(), Fault> {
        let figures = self.machine.figures;
        match self.shape.reduces_on_aicpu {
            // The AICPU reads two operands and writes one.
            true => self.add_to_lead(transfer, 3.0 * figures.access_us, figures.aicpu_gbps / 3.0),
            false => self.add_to_lead(transfer, figures.copy_us, figures.reduce_gbps),
        }
    }

    fn exchange(&mut self, exchange: &Exchange) -> Result<(), Fault> {
        let Self { machine, call, teams, helpers, .. } = *self;
        let (figures, stage) = (machine.figures, self.stage());
        let writes = exchange.access != Access::Read;
        for OwnTransfer { peer, is_sent, transfer, .. } in exchange.own_transfers() {
            let is_near = machine.layout.server(peer) == machine.layout.server(call.rank);
            let mut time = match is_near {
                true => Time::of(&transfer, figures.mesh_us, figures.mesh_gbps),
                false => Time::of(&transfer, figures.network_us, figures.network_gbps),
            };
            let work =
                &mut stage.threads[helpers.thread_for(peer, teams.inner, teams.outer) as usize];
            let (port, way) = (usize::from(!is_near), usize::from(is_sent));
            if is_near && !machine.mesh_is_pcie {
                work.link[way] = work.link[way].max(time.moving);
            } else {
                stage.ports[port][way] += time.moving;
                work.uses_port[port] = true;
            }
            if writes && is_near && machine.mesh_is_pcie {
                // PCIe only reads, so the sender stages the bytes first.
                time.add(Time::of(&transfer, figures.copy_us, figures.copy_gbps), 1.0);
            }
            // A thread makes its own transfers one after the other, but its peers make theirs at once.
            if is_sent == writes {
                work.queued[1].add(time, 1.0);
                stage.transfers += transfer.from.rows;
            } else if time.moving >= work.queued[0].moving {
                work.queued[0] = time;
            }
            work.peers[usize::from(is_sent == writes)] += 1;
        }
        stage.has_exchange = true;
        Ok(())
    }

    fn start_round(&mut self, _: u32) -> Result<(), Fault> {
        self.stages.push(Load::new(self.helpers));
        Ok(())
    }
}
