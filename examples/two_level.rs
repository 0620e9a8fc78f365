//! Compares a flat all-reduce with a two-level one on two servers of eight devices. The times are
//! modelled, and no data moves. Given a path as its argument, it also plots them there as SVG.

mod transport;

use aicpu::sim::{Config, Formula, Schedule, VirtualNpu};
use aicpu::{Algorithm, Options, ReduceOp, Soc};

const SOCS: [(Soc, &str); 2] = [(Soc::A2, "#1f77b4"), (Soc::A5, "#d95f02")];
const ALGORITHMS: [Algorithm; 2] = [Algorithm::TwoShot, Algorithm::TwoLevel];
/// The sizes are 2 to these powers, in bytes.
const POWERS: [u32; 9] = [13, 15, 17, 19, 21, 23, 25, 27, 29];

fn micros(soc: Soc, algorithm: Algorithm, bytes: usize) -> anyhow::Result<f64> {
    let npu = VirtualNpu::new(
        Config::cluster(soc, &"2x8".parse()?).schedule(Schedule::Lockstep).check(true),
    )?;
    let options = Options::default().algorithm(algorithm);
    let ranks = transport::create(&npu.runtime(), 16, &aicpu::standard_kernel(), &options)?;
    aicpu::run_ranks(ranks, |comm| {
        let (data, stream) = (comm.device().alloc::<f32>(bytes / 4)?, comm.device().stream()?);
        npu.symbolic_input(comm.rank(), &data);
        comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
        stream.synchronize()?;
        anyhow::Ok(
            npu.prove(&data, &Formula::reduce(ReduceOp::Sum, (0..16).map(|rank| (rank, 0))))?,
        )
    })?;
    assert_eq!(npu.findings(), []);
    Ok(npu.statistics().model_time.as_secs_f64() * 1e6)
}

fn size_name(power: u32) -> String {
    format!("{}{}", 1 << (power % 10), ["", "K", "M"][power as usize / 10])
}

fn main() -> anyhow::Result<()> {
    let mut series = Vec::new();
    println!("modelled us; between servers {} and {}", Soc::A2.network(), Soc::A5.network());
    println!(
        "{:13}{}",
        "",
        String::from_iter(POWERS.map(|power| format!("{:>8}", size_name(power))))
    );
    for (soc, colour) in SOCS {
        for algorithm in ALGORITHMS {
            let times = POWERS.iter().map(|power| micros(soc, algorithm, 1 << power));
            let (name, times) =
                (format!("{soc:?} {algorithm}"), times.collect::<Result<Vec<_>, _>>()?);
            println!(
                "{name:13}{}",
                String::from_iter(times.iter().map(|time| format!("{time:8.0}")))
            );
            series.push((name, colour, algorithm == Algorithm::TwoShot, times));
        }
    }
    if let Some(path) = std::env::args_os().nth(1).filter(|first| first != "--transport") {
        std::fs::write(path, plot(&series))?;
    }
    Ok(())
}

/// Each series has a name, a colour, whether it is dashed, and its times.
fn plot(series: &[(String, &str, bool, Vec<f64>)]) -> String {
    let (x, y) = (|column: usize| 70 + 70 * column, |micros: f64| 520.0 - 100.0 * micros.log10());
    let mut svg = String::from(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="660" height="385" font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>
<text x="10" y="20">All-reduce on 2x8, modelled time against bytes (RoCE and UB: simulation only)</text>
"#,
    );
    for (micros, label) in [(1e2, "100 us"), (1e3, "1 ms"), (1e4, "10 ms")] {
        svg += &format!(
            "<path d=\"M60 {0}H640\" stroke=\"silver\"/><text x=\"10\" y=\"{0}\">{label}</text>\n",
            y(micros)
        );
    }
    for (column, power) in POWERS.into_iter().enumerate() {
        svg += &format!(
            "<text x=\"{}\" y=\"370\" text-anchor=\"middle\">{}</text>\n",
            x(column),
            size_name(power)
        );
    }
    for (row, (name, colour, dashed, times)) in series.iter().enumerate() {
        let pen = format!(
            "fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\" stroke-dasharray=\"{}\"",
            if *dashed { 6 } else { 0 }
        );
        let points = times
            .iter()
            .enumerate()
            .map(|(column, &time)| format!("{},{:.0} ", x(column), y(time)));
        svg += &format!("<polyline points=\"{}\" {pen}/>\n", String::from_iter(points));
        svg += &format!(
            "<path d=\"M80 {0}h30\" {pen}/><text x=\"120\" y=\"{1}\">{name}</text>\n",
            45 + 18 * row,
            49 + 18 * row
        );
    }
    svg + "</svg>\n"
}
