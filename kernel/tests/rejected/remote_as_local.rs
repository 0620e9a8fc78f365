use aicpu_kernel::{Launch, Result};

fn kernel(launch: &Launch) -> Result {
    let _: i32 = launch.channel(1)?.inbox().load(0)?;
    launch.main().copy(launch.inbox(), launch.channel(1)?.inbox())
}

fn main() {}
