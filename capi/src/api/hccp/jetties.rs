//! Creates completion queues and jetties, and imports a peer's jetty.

use aicpu_host::runtime::{Calls, Result};
use aicpu_runtime::ub::JettyOffer;

use super::arguments::required;
use super::paths::SERVICE_LEVELS;
use crate::abi::hccp::{
    CqInfo, DevBaseAttr, PLAIN_TOKEN, QpCreateAttr, QpCreateInfo, QpImportInfo, RELIABLE_MESSAGE,
};
use crate::api::export::export;
use crate::ffi::{ensure, invalid, write_out};
use crate::state::hccp::{Hccp, Kind, Part, call};

const BLOCK_BYTES: u32 = 64;
/// A jetty's depth counts entries of this many blocks.
const BLOCKS_PER_ENTRY: u32 = 4;

fn create_completion_queue(hccp: &mut Hccp, context: u64, queue: &CqInfo) -> Result<u64> {
    const POLLED_BY_STARS: u32 = 1;
    hccp.context(context)?;
    ensure!(queue.mode == POLLED_BY_STARS, "a doorbell never ends unless STARS polls the queue");
    ensure!(queue.depth > 0 && queue.channel == 0, "the queue needs a depth, and no channel");
    Ok(hccp.add(context, Kind::CompletionQueue, None))
}

fn destroy_completion_queue(
    hccp: &mut Hccp,
    runtime: &dyn Calls,
    [context, queue]: [u64; 2],
) -> Result {
    let in_context =
        |kind| hccp.objects.values().filter(|it| (it.context, it.kind) == (context, kind)).count();
    let is_needed = in_context(Kind::Jetty) > 0 && in_context(Kind::CompletionQueue) == 1;
    ensure!(!is_needed, "a jetty still uses the completion queue");
    hccp.remove(runtime, context, Kind::CompletionQueue, queue)
}

/// Refuses a jetty that a kernel could not fill and ring.
fn check_jetty(wanted: &QpCreateAttr, limits: &DevBaseAttr) -> Result {
    const FILLED_BY_USER: u32 = 3;
    const SHARES_RECEIVE_QUEUE: u32 = 1;
    const SUSPENDS_ON_ERROR: u32 = 1 << 1;
    let (QpCreateAttr { sq_depth: depth, rq_depth, ub, .. }, most) = (wanted, limits.sq_max_depth);
    ensure!(wanted.transport_mode == RELIABLE_MESSAGE, "the mode is not reliable messages");
    ensure!(ub.mode == FILLED_BY_USER, "a kernel cannot fill a jetty of mode {}", ub.mode);
    ensure!(ub.flags == SHARES_RECEIVE_QUEUE, "a UB jetty must share its receive queue");
    ensure!(ub.send_flags == SUSPENDS_ON_ERROR, "a jetty must suspend on an error, or it may hang");
    ensure!(ub.pi_type == 0, "the virtual NPU's doorbells hold an index, and not an increment");
    let leaves_choice = (ub.jetty_id, ub.custom_flags, ub.ring_address) == (0, 0, 0);
    ensure!(leaves_choice, "HCCP chooses the jetty's id and its ring's address");
    ensure!(depth.is_power_of_two() && *depth <= most, "the depth is no power of two up to {most}");
    ensure!((1..=limits.rq_max_depth).contains(rq_depth), "the receive depth is {rq_depth}");
    let ring = (*depth, depth * BLOCKS_PER_ENTRY * BLOCK_BYTES);
    ensure!((ub.sqebb_count, ub.ring_size) == ring, "the ring's size does not match the depth");
    let is_allowed = ub.priority < 16 && SERVICE_LEVELS >> ub.priority & 1 == 1;
    ensure!(is_allowed, "no path allows the service level {}", ub.priority);
    ensure!(ub.rnr_retry < 8 && ub.error_timeout < 32, "the retries or the timeout are too large");
    Ok(())
}

fn create_jetty(
    (hccp, runtime): (&mut Hccp, &dyn Calls),
    context: u64,
    wanted: &QpCreateAttr,
    created: &mut QpCreateInfo,
) -> Result<u64> {
    let own = hccp.context(context)?;
    for queue in [wanted.send_cq, wanted.receive_cq] {
        hccp.object(context, Kind::CompletionQueue, queue)?;
    }
    check_jetty(wanted, &own.limits)?;
    let blocks = wanted.sq_depth * BLOCKS_PER_ENTRY;
    let jetty = runtime.create_jetty(own.device, own.port, blocks, wanted.ub.token_value)?;
    created.key.set(&jetty.key);
    (created.ub.id, created.ub.ring_address) = (jetty.id, jetty.ring);
    created.ub.block_size = BLOCK_BYTES.into();
    Ok(hccp.add(context, Kind::Jetty, Some(jetty.handle)))
}

fn import_jetty(
    (hccp, runtime): (&mut Hccp, &dyn Calls),
    context: u64,
    QpImportInfo { key, ub, output, .. }: &mut QpImportInfo,
) -> Result<u64> {
    const WITH_GIVEN_PATHS: u32 = 1;
    const TARGET_IS_JETTY: u32 = 1;
    const COMPACT_TRANSPORT: u32 = 1;
    let own = hccp.context(context)?;
    ensure!(ub.mode == WITH_GIVEN_PATHS, "an import must name the paths of both ends");
    ensure!(ub.target_type == TARGET_IS_JETTY, "the virtual NPU imports only single jetties");
    ensure!(ub.flags == PLAIN_TOKEN, "the flags must ask for a plain token, and nothing else");
    ensure!(ub.tp_type == COMPACT_TRANSPORT, "the virtual NPU has only the compact transport");
    let peer = JettyOffer {
        key: key.get()?.to_vec(),
        token_value: ub.token_value,
        path: ub.peer_tp_handle,
        first_packet: ub.rx_psn,
    };
    let (import, tpn) =
        runtime.import_jetty(own.device, own.port, (ub.tp_handle, ub.tx_psn), &peer)?;
    output.tpn = tpn;
    Ok(hccp.add(context, Kind::ImportedJetty, Some(import)))
}

export! {
    fn RaCtxCqCreate(context: u64, wanted: Option<&CqInfo>, queue: Option<&mut u64>) => call(Part::Rdma, |hccp, _| {
        write_out(queue, || create_completion_queue(hccp, context, required(wanted)?))
    });
    fn RaCtxCqDestroy(context: u64, queue: u64) => call(Part::Rdma, |hccp, runtime| destroy_completion_queue(hccp, runtime, [context, queue]));

    fn RaCtxQpCreate(context: u64, wanted: Option<&QpCreateAttr>, created: Option<&mut QpCreateInfo>, jetty: Option<&mut u64>) => call(Part::Rdma, |hccp, runtime| {
        write_out(jetty, || create_jetty((hccp, runtime), context, required(wanted)?, required(created)?))
    });
    fn RaCtxQpDestroy(jetty: u64) => call(Part::Rdma, |hccp, runtime| {
        let context = hccp.objects.get(&jetty).ok_or_else(|| invalid("the handle is not a jetty"))?.context;
        hccp.remove(runtime, context, Kind::Jetty, jetty)
    });

    fn RaCtxQpImport(context: u64, peer: Option<&mut QpImportInfo>, import: Option<&mut u64>) => call(Part::Rdma, |hccp, runtime| {
        write_out(import, || import_jetty((hccp, runtime), context, required(peer)?))
    });
    fn RaCtxQpUnimport(context: u64, import: u64) => call(Part::Rdma, |hccp, runtime| hccp.remove(runtime, context, Kind::ImportedJetty, import));
}
