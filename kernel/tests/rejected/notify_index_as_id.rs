use aicpu_kernel::{Launch, NotifyIndex, Result};

fn kernel(launch: &Launch) -> Result {
    launch.main().record_id(NotifyIndex(0))
}

fn main() {}
