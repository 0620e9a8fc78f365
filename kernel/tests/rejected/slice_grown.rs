use aicpu_kernel::Launch;

fn kernel(launch: &Launch) {
    let mut inbox = launch.inbox();
    inbox.range.len += 1;
}

fn main() {}
