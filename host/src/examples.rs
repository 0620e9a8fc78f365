//! The hidden lines around an example in the documentation.

/// Between `example!(N ranks)` and `example!(end)`, each rank has `comm`, `device` and `stream`.
macro_rules! example {
    ($ranks:literal ranks) => {
        concat!(
            "```\n# use aicpu::{sim::*, *};\n# let count = ",
            $ranks,
            ";\n# let npu = VirtualNpu::new(Config::new(Soc::A3, count).check(true))?;\n",
            "# let ranks = Communicator::create(&npu.runtime(), count, &standard_kernel(), &Options::default())?;\n",
            "# run_ranks(ranks, |comm| {\n",
            "# let (device, stream) = (comm.device(), comm.device().stream()?);",
        )
    };
    (end) => {
        "# Ok::<(), Error>(()) })?;\n# assert_eq!(npu.findings(), []);\n# Ok::<(), Error>(())\n```"
    };
}
