use aicpu_kernel::{Launch, Result};

aicpu_kernel::entry! {
    struct Count { count: u32 } => kernel
}

fn kernel(_: &Launch, _: &u64) -> Result {
    Ok(())
}

fn main() {}
