//! A mock driver for host tests. Each test thread has its own, which keeps every published entry.

use std::cell::RefCell;
use std::vec::Vec;

use aicpu_shared::completion::Completion;
use aicpu_shared::driver::{self, QueueInfo, ReportRequest, ResourceKey, property};
use aicpu_shared::hooks::Access;
use aicpu_shared::sqe::Sqe;

/// The register of notify `n` is at this plus `4 * n`.
pub const NOTIFY_REGISTERS: u64 = 0x1000_0000;

#[derive(Default)]
pub struct Device {
    /// Indexed by queue id.
    pub queues: Vec<Queue>,
    /// The queue of each doorbell, and how many entries it announced.
    pub doorbells: Vec<(u32, usize)>,
    pub now: u64,
    /// The address of each access that the AICPU has made with cache maintenance.
    pub accesses: Vec<u64>,
}

#[derive(Default)]
pub struct Queue {
    pub ring: Vec<Sqe>,
    pub head: usize,
    pub tail: usize,
    /// The entries that have run. They are read only then, so an overwritten one shows.
    pub executed: Vec<Sqe>,
    /// How many entries run in each iteration of a spin loop.
    pub pace: usize,
    pub failure: Option<Completion>,
    pub refuses_doorbell: bool,
}

impl Queue {
    pub fn run(&mut self, entries: usize) {
        for _ in 0..entries.min((self.tail + self.ring.len() - self.head) % self.ring.len()) {
            // SAFETY: the slot is in the ring, which the kernel writes behind the compiler's back.
            self.executed.push(unsafe { self.ring.as_ptr().add(self.head).read_volatile() });
            self.head = (self.head + 1) % self.ring.len();
        }
    }
}

std::thread_local! {
    pub static DEVICE: RefCell<Device> = RefCell::default();
}

pub extern "C" fn clock() -> u64 {
    DEVICE.with_borrow(|device| device.now)
}

pub extern "C" fn relax(deadline: u64) {
    DEVICE.with_borrow_mut(|device| {
        if device.queues.iter().all(|queue| queue.pace == 0 || queue.head == queue.tail) {
            device.now = deadline;
        }
        device.queues.iter_mut().for_each(|queue| queue.run(queue.pace));
    });
}

pub extern "C" fn memory(access: &Access) -> u32 {
    DEVICE.with_borrow_mut(|device| device.accesses.push(access.address));
    // SAFETY: `context` is the argument that `perform` expects.
    unsafe { (access.perform)(access.context) };
    0
}

pub extern "C" fn check(_: &mut ResourceKey) -> i32 {
    driver::OK
}

pub extern "C" fn info_get(key: &mut ResourceKey, _: u32, address: &mut u64) -> i32 {
    *address = NOTIFY_REGISTERS + 4 * u64::from(key.id);
    driver::OK
}

pub fn local_device_id(physical: u32, local: &mut u32) -> i32 {
    *local = physical.wrapping_add(1);
    driver::OK
}

pub fn query(_device: u32, info: &mut QueueInfo) -> i32 {
    let value = DEVICE.with_borrow_mut(|device| {
        let queue = device.queues.get_mut(info.sq_id as usize)?;
        Some(match info.property {
            property::HEAD => queue.head,
            property::TAIL => queue.tail,
            property::BASE => queue.ring.as_mut_ptr() as usize,
            _ => queue.ring.len(),
        })
    });
    let Some(value) = value else { return driver::BAD_VALUE };
    (info.value[0], info.value[1]) = (value as u32, (value >> 32) as u32);
    driver::OK
}

pub fn config(_device: u32, info: &mut QueueInfo) -> i32 {
    DEVICE.with_borrow_mut(|device| {
        let (queue, tail) = (&mut device.queues[info.sq_id as usize], info.value[0] as usize);
        if queue.refuses_doorbell || tail >= queue.ring.len() {
            return driver::BAD_VALUE;
        }
        device
            .doorbells
            .push((info.sq_id, (tail + queue.ring.len() - queue.tail) % queue.ring.len()));
        queue.tail = tail;
        driver::OK
    })
}

/// # Safety
/// The request's buffer has room for an entry.
pub unsafe fn report_recv(_device: u32, request: &mut ReportRequest) -> i32 {
    let failure = DEVICE
        .with_borrow_mut(|device| device.queues.get_mut(request.cq_id as usize)?.failure.take());
    let Some(failure) = failure else { return driver::TIMED_OUT };
    // SAFETY: the caller's promise.
    unsafe { (request.buffer as *mut Completion).write(failure) };
    request.count = 1;
    driver::OK
}
