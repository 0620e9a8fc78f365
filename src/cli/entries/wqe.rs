//! The named arguments of UB's work-queue entries (WQEs), and their readable lines.

use aicpu::sqe::Generation;
use aicpu_shared::wqe::{Block, Eid, Flags, Peer, Place, Reduce, Request, Sge, Verb, Wqe};
use anyhow::{Context, Result, bail, ensure};
use zerocopy::IntoBytes;

use super::dump;
use super::encode::Fields;

/// The most WQEs of one `ub_transfer`. A producer index counts no further.
const MAX_PIECES: u64 = 1 << 16;

pub fn require_a5(generation: Generation) -> Result<()> {
    ensure!(generation == Generation::A5, "only a5 has work-queue entries");
    Ok(())
}

/// Returns the blocks of the one or more WQEs that `kind` stands for.
pub fn encode(kind: &str, generation: Generation, args: &mut Fields) -> Result<Vec<u8>> {
    require_a5(generation)?;
    let requests = requests(kind, args)?;
    let (mut pi, depth, mut bytes) = (args.number("pi")?, args.number::<u32>("depth")?, Vec::new());
    ensure!(depth.is_power_of_two(), "depth {depth} is not a power of two");
    for request in requests {
        let wqe = request.encode()?.at(pi, depth);
        bytes.extend(wqe.blocks().as_bytes());
        pi = pi.wrapping_add(wqe.blocks().len() as u16);
    }
    Ok(bytes)
}

fn requests(kind: &str, args: &mut Fields) -> Result<Vec<Request>> {
    let (remote, verb) = match kind {
        "ub_record" => (notify_place(args)?, Verb::RECORD),
        "ub_transfer" => return transfer(args),
        "ub_write_inline" => (remote_place(args)?, inline(args)?),
        _ => {
            let name = kind.strip_prefix("ub_").filter(|name| VERBS.contains(name));
            let name = name.with_context(|| format!("there is no kind {kind:?}"))?;
            let value = if name.ends_with("notify") { args.number("notify_value")? } else { 0 };
            let len = args.number("len")?;
            (remote_place(args)?, verb(name, len, value, args)?)
        }
    };
    let flags = if kind == "ub_record" { Flags::LAST } else { flags(args)? };
    Ok(vec![Request { flags, peer: peer(args)?, remote, verb }])
}

/// The pieces that HCOMM makes of one call.
fn transfer(args: &mut Fields) -> Result<Vec<Request>> {
    let name = args.name("verb")?;
    ensure!(VERBS.contains(&&*name), "there is no verb {name:?}");
    let (len, max_len) = (args.number::<u64>("len")?, args.number::<u32>("max_len")?);
    ensure!(len > 0 && max_len > 0, "len and max_len must not be 0");
    let pieces = len.div_ceil(max_len.into());
    ensure!(pieces <= MAX_PIECES, "{pieces} pieces are over the limit of {MAX_PIECES}");
    let (remote, verb) = (remote_place(args)?, verb(&name, 0, 1, args)?);
    if let Verb::Write { local, .. } | Verb::Read { local, .. } = verb {
        let start = local.address.max(remote.address);
        ensure!(start.checked_add(len - 1).is_some(), "{len} bytes at {start:#x} pass 2^64");
    }
    let whole = Request { flags: Flags::LAST, peer: peer(args)?, remote, verb };
    Ok(whole.pieces(len, max_len, args.boolean("fenced")?).collect())
}

const VERBS: [&str; 6] =
    ["write", "read", "write_reduce", "read_reduce", "write_notify", "write_reduce_notify"];

/// Takes the arguments of one of the [`VERBS`].
fn verb(name: &str, len: u32, notify_value: u64, args: &mut Fields) -> Result<Verb> {
    let (address, token_id) = (args.number("local_addr")?, args.number("local_token_id")?);
    let local = Sge { address, len, token_id };
    let reduce = name.contains("reduce").then(|| args.reduction("UB", Reduce::new)).transpose()?;
    if name.starts_with("read") {
        return Ok(Verb::Read { local, reduce });
    }
    let notify = name.ends_with("notify").then(|| notify_place(args)).transpose()?;
    Ok(Verb::Write { local, reduce, notify: notify.map(|place| (place, notify_value)) })
}

fn inline(args: &mut Fields) -> Result<Verb> {
    let bytes = hex::decode(args.name("data")?).ok().filter(|it| (1..=16).contains(&it.len()));
    let bytes = bytes.context("`data` must be 1 to 16 bytes in hex")?;
    let data = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    Ok(Verb::Inline { data, len: bytes.len() as u8 })
}

fn peer(args: &mut Fields) -> Result<Peer> {
    let eid = hex::decode(args.name("eid")?).ok().and_then(|bytes| bytes.try_into().ok());
    Ok(Peer::new(args.number("tpn")?, Eid(eid.context("`eid` must be 16 bytes in hex")?)))
}

fn remote_place(args: &mut Fields) -> Result<Place> {
    place(args, ["remote_addr", "token_id", "token_value"])
}

fn notify_place(args: &mut Fields) -> Result<Place> {
    place(args, ["notify_addr", "notify_token_id", "notify_token_value"])
}

fn place(args: &mut Fields, [address, id, value]: [&str; 3]) -> Result<Place> {
    let address = args.number(address)?;
    Ok(Place { address, token_id: args.number(id)?, token_value: args.number(value)? })
}

fn flags(args: &mut Fields) -> Result<Flags> {
    let mut flags = match args.number::<u64>("order")? {
        0 => Flags::empty(),
        1 => Flags::RELAXED,
        2 => Flags::STRONG,
        other => bail!("order {other} is not 0, 1 or 2"),
    };
    let bits = [
        ("comp_order", Flags::COMPLETES_IN_ORDER),
        ("fence", Flags::FENCE),
        ("cqe", Flags::COMPLETION),
    ];
    for (name, flag) in bits {
        let bit = args.number::<u64>(name)?;
        ensure!(bit <= 1, "{name} {bit} is not 0 or 1");
        flags.set(flag, bit == 1);
    }
    Ok(flags)
}

/// Describes the WQE that starts with the block `first`, and takes its second block from `rest`.
pub fn describe(first: dump::Block, rest: &mut dyn Iterator<Item = dump::Block>) -> Result<String> {
    let second = match Block(first).wqe_blocks() {
        1 => Block::EMPTY,
        _ => Block(rest.next().context("a write with a notify has two blocks, and this has one")?),
    };
    let decoded = Wqe([Block(first), second]).decode()?;
    let note =
        decoded.unusual_byte.map(|byte| format!(" (byte {byte} is not as our kernel writes it)"));
    let (request, owner) = (decoded.request.display(true), u8::from(decoded.owner));
    Ok(format!("{request} owner={owner}{}", note.unwrap_or_default()))
}
