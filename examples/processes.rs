//! One rank of a job in which each rank is a process. To run four of them:
//!
//! ```sh
//! cargo build --example processes
//! aicpu launch -- mpirun -n 4 target/debug/examples/processes
//! ```

use aicpu::{Communicator, Join, Options, ReduceOp, Result};

fn main() -> Result {
    let join = Join::from_env()?;
    let device = join.device(&aicpu::default_runtime()?)?;
    let comm = Communicator::join(&device, join, &aicpu::standard_kernel(), &Options::from_env()?)?;

    let (data, stream) = (device.upload(&[comm.rank() as i32 + 1])?, device.stream()?);
    comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
    stream.synchronize()?;
    let (ranks, sum) = (comm.ranks() as i32, data.to_vec()?[0]);
    assert_eq!(sum, ranks * (ranks + 1) / 2);
    println!("rank {} of {ranks} has the sum {sum}", comm.rank());
    Ok(())
}
