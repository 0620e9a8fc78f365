use aicpu_kernel::{Launch, Local};

fn kernel(launch: &Launch) -> Local<'static> {
    launch.inbox()
}

fn main() {}
