use aicpu_kernel::{Launch, Result};

fn kernel(launch: &Launch) -> Result {
    launch.main().write(launch.channel(1)?, launch.inbox(), launch.outbox())
}

fn main() {}
