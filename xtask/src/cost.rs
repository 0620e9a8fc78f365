//! Counts the kernel's instructions for each way of writing SQEs. The report also has the vendor's
//! figures, and the floor: the same entries written by bare C, with no checks.

use aicpu_shared::experts::ExpertArgs;
use aicpu_shared::launch::Args;
use aicpu_shared::operator::{CollectiveArgs, Mc2Server, SendRecv, Transfer};
use aicpu_shared::sqe::Generation;
use aicpu_shared::{Algorithm, Collective, DataType, LinkType, ReduceOp};
use anyhow::{Context, Result, ensure};
use serde_json::json;

use aicpu_shared::arguments::Arguments;
use zerocopy::IntoBytes;

use crate::bench_rig::{Rig, operands};
use crate::counter::Counter;
use crate::device_driven;
use crate::hosted_cost::{self, Added};

struct Workload {
    name: &'static str,
    unit: &'static str,
    /// The entry point whose instructions count.
    entry: &'static str,
    iterations: u32,
    units_per_iteration: u32,
    limit: f64,
    /// The counts for HCOMM 9.2 on A3 and on A5. They are stated figures, not measured here.
    vendor: [&'static str; 2],
}

const LOOP: &str = cost_kernel::Workload::ENTRY;
const C_LOOP: &str = "hcomm_workload";
/// An all-reduce whose size never repeats, so that the kernel has nothing to replay.
const NEW_SIZES: &str = "allreduce8_new";
/// Messages with no elements, which leave only the server's own work.
const EMPTY_MESSAGES: &str = "mc2_message";
const UB_LOOP: &str = cost_kernel::UbWrites::ENTRY;
const UB_BATCH: &str = "ub_write";
const WORKLOADS: [Workload; 12] = [
    Workload {
        name: "batch1024",
        unit: "SQE",
        entry: LOOP,
        iterations: 200,
        units_per_iteration: 1024,
        limit: 28.0,
        vendor: ["1065", "485"],
    },
    Workload {
        name: "batch3",
        unit: "batch",
        entry: LOOP,
        iterations: 50_000,
        units_per_iteration: 1,
        limit: 220.0,
        vendor: ["5918", "3128"],
    },
    Workload {
        name: "eager",
        unit: "SQE",
        entry: LOOP,
        iterations: 50_000,
        units_per_iteration: 3,
        limit: 90.0,
        vendor: ["-", "1388"],
    },
    Workload {
        name: UB_BATCH,
        unit: "write",
        entry: UB_LOOP,
        iterations: 100,
        units_per_iteration: 1024,
        limit: 80.0,
        vendor: ["-", "1729"],
    },
    Workload {
        name: "ub_write_eager",
        unit: "write",
        entry: UB_LOOP,
        iterations: 100,
        units_per_iteration: 1024,
        limit: 200.0,
        vendor: ["-", "2527"],
    },
    Workload {
        name: "batch1024_c",
        unit: "SQE",
        entry: C_LOOP,
        iterations: 200,
        units_per_iteration: 1024,
        limit: 56.0,
        vendor: ["1065", "485"],
    },
    Workload {
        name: "send1k",
        unit: "call",
        entry: SendRecv::ENTRY,
        iterations: 20_000,
        units_per_iteration: 1,
        limit: 450.0,
        vendor: ["-", "2537"],
    },
    Workload {
        name: "allreduce8",
        unit: "SQE",
        entry: CollectiveArgs::ENTRY,
        iterations: 2_000,
        units_per_iteration: 133,
        limit: 55.0,
        vendor: ["-", "-"],
    },
    Workload {
        name: NEW_SIZES,
        unit: "SQE",
        entry: CollectiveArgs::ENTRY,
        iterations: 2_000,
        units_per_iteration: 133,
        limit: 105.0,
        vendor: ["-", "-"],
    },
    Workload {
        name: EMPTY_MESSAGES,
        unit: "msg",
        entry: Mc2Server::ENTRY,
        iterations: 100,
        units_per_iteration: device_driven::MESSAGES,
        limit: 1400.0,
        vendor: ["-", "-"],
    },
    Workload {
        name: "mc2_allreduce8",
        unit: "msg",
        entry: Mc2Server::ENTRY,
        iterations: 20,
        units_per_iteration: device_driven::MESSAGES,
        limit: 14400.0,
        vendor: ["-", "-"],
    },
    Workload {
        name: "dispatch",
        unit: "row",
        entry: ExpertArgs::ENTRY,
        iterations: 100,
        units_per_iteration: device_driven::ROWS,
        limit: 230.0,
        vendor: ["-", "-"],
    },
];

/// The limits that differ on aarch64, where a call into another library takes more instructions.
const AARCH64_LIMITS: [(&str, f64); 2] = [("eager", 98.0), ("batch1024_c", 61.0)];

impl Workload {
    /// The C function that does the same work, if there is one.
    fn floor(&self) -> Option<&'static str> {
        match self.entry {
            LOOP => Some("floor_workload"),
            UB_LOOP => Some("floor_ub_writes"),
            _ => None,
        }
    }

    fn limit_on(&self, architecture: &str) -> f64 {
        let own = AARCH64_LIMITS.iter().find(|(name, _)| *name == self.name);
        own.filter(|_| architecture == "aarch64").map_or(self.limit, |&(_, limit)| limit)
    }
}

/// Runs a workload for `subject` (`a3`, `a5` or `floor`), and prints how many entries it submitted.
pub fn run_workload(name: &str, subject: &str) -> Result<()> {
    let kind =
        WORKLOADS.iter().position(|workload| workload.name == name).context("no such workload")?;
    let Workload { entry, iterations, .. } = WORKLOADS[kind];
    let link = if entry == UB_LOOP { LinkType::Ub } else { LinkType::Hccs };
    let rig = Rig::new(if subject == "a3" { Generation::A3 } else { Generation::A5 }, link)?;
    if entry == UB_LOOP && subject == "floor" {
        rig.floor_ub_writes(name == UB_BATCH, iterations)?;
    } else if entry == UB_LOOP {
        let fields = [u64::from(name == UB_BATCH), iterations.into()];
        rig.call(
            (entry, cost_kernel::UbWrites::STAMP),
            fields.as_bytes(),
            (&operands(1024), &[]),
            1,
        )?;
    } else if subject == "floor" {
        rig.floor(kind as u32, iterations)?;
    } else if entry == LOOP {
        let fields = [kind as u64, iterations.into()];
        rig.call(
            (LOOP, cost_kernel::Workload::STAMP),
            fields.as_bytes(),
            (&operands(1024), &[]),
            1,
        )?;
    } else if entry == C_LOOP {
        rig.hcomm_workload(iterations)?;
    } else if entry == SendRecv::ENTRY {
        let transfer = Transfer {
            peer: 1,
            sending: 1,
            data_type: DataType::U8 as u8,
            protocol: 0,
            reserved: 0,
        };
        rig.launch(&SendRecv { transfer, thread: aicpu_shared::ThreadId(0) }, 1024, iterations)?;
    } else if entry == ExpertArgs::ENTRY {
        rig.open_helpers(63)?;
        device_driven::dispatch(&rig, iterations)?;
    } else {
        // This is what the host chooses at this size.
        rig.open_helpers(7)?;
        let args = CollectiveArgs {
            collective: Collective::AllReduce as u8,
            algorithm: Algorithm::TwoShot as u8,
            data_type: DataType::F32 as u8,
            op: ReduceOp::Sum as u8,
            piece_bytes: [1 << 20, 0],
            near_helpers: 7,
            chain: 1,
            ..zerocopy::FromZeros::new_zeroed()
        };
        if entry == Mc2Server::ENTRY {
            let bytes = if name == EMPTY_MESSAGES { 0 } else { 1 << 20 };
            device_driven::serve(&rig, args, bytes, iterations)?;
        } else {
            let step = if name == NEW_SIZES { 32 } else { 0 };
            (0..iterations.into())
                .try_for_each(|call: u64| rig.launch(&args, (1 << 20) - call * step, 1))?;
        }
    }
    println!("{}", rig.announced_entries()?);
    Ok(())
}

/// Runs a workload under `counter`. Returns the instructions per unit and the entries per iteration.
fn measure(counter: &Counter, workload: &Workload, subject: &str) -> Result<(f64, u64)> {
    let function = workload.floor().filter(|_| subject == "floor").unwrap_or(workload.entry);
    let (total, entries) = counter.count(function, &["workload", workload.name, subject])?;
    let entries = entries / u64::from(workload.iterations);
    ensure!(
        entries >= workload.units_per_iteration.max(3).into() && total > 0,
        "{} did not do its work",
        workload.name
    );
    let per_unit = total as f64 / f64::from(workload.iterations * workload.units_per_iteration);
    Ok(((per_unit * 10.0).round() / 10.0, entries))
}

pub fn report(counter: &Counter, as_json: bool) -> Result<()> {
    let row = |cells: [&dyn std::fmt::Display; 9]| {
        let line =
            cells.iter().skip(2).fold(format!("{:<16}{:<6}", cells[0], cells[1]), |line, cell| {
                format!("{line}{cell:>10}")
            });
        if !as_json {
            println!("{line}");
        }
    };
    row([
        &"workload",
        &"per",
        &"SQEs",
        &"a3",
        &"a5",
        &"limit",
        &"floor",
        &"vendor a3",
        &"vendor a5",
    ]);
    let (mut figures, mut over) = (json!({"a3": {}, "a5": {}}), Vec::<&str>::new());
    for workload in &WORKLOADS {
        let figure = |subject| measure(counter, workload, subject).map(|(figure, _)| figure);
        let (a5, entries) = measure(counter, workload, "a5")?;
        // Only an A5 has UB.
        let a3 = (workload.entry != UB_LOOP).then(|| figure("a3")).transpose()?;
        let floor = workload.floor().map(|_| figure("floor")).transpose()?;
        let [on_a3, floor] = [a3, floor].map(|it| it.map_or("-".into(), |it| it.to_string()));
        let Workload { name, unit, vendor, .. } = workload;
        let limit = &workload.limit_on(counter.architecture());
        row([name, unit, &entries, &on_a3, &a5, limit, &floor, &vendor[0], &vendor[1]]);
        a3.inspect(|&a3| figures["a3"][name] = a3.into());
        figures["a5"][name] = a5.into();
        over.extend((a5.max(a3.unwrap_or(a5)) > *limit).then_some(*name));
    }
    let added = hosted_cost::measure(counter)?;
    figures["hosted"] = added.iter().map(|it| (&it.name, it.instructions)).collect();
    over.extend(added.iter().filter(|it| it.instructions > it.limit).map(|it| it.name.as_str()));
    if as_json {
        println!("{figures}");
    } else {
        println!("\n{:<24}{:>10}{:>10}", "hosted primitive", "added", "limit");
        for Added { name, instructions, limit } in &added {
            println!("{name:<24}{instructions:>10}{limit:>10}");
        }
        println!(
            "\nInstructions on {}. The vendor's are stated figures for its shared libraries on x86_64;",
            counter.architecture()
        );
        println!(
            "linked statically with LTO, its A5 path takes 300, 2057 and 991. Its send1k writes no SQE.\nIts UB writes are linked statically, with its task-exception records off."
        );
    }
    ensure!(over.is_empty(), "over the limit: {over:?}");
    Ok(())
}
