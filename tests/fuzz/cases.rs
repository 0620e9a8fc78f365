//! Runs a fuzz test's seeded cases. Each crate that has such a test includes this file.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, Once, mpsc};
use std::time::{Duration, Instant};
use std::vec::Vec;
use std::{eprintln, println, thread};

use fastrand::Rng;

/// A case that runs for this long counts as hung.
const HANG: Duration = Duration::from_secs(300);
const IDLE: u64 = u64::MAX;

/// How many of the library's own threads have panicked. Without this count, a test would see such a
/// panic only as a closed connection.
static PANICS: AtomicU64 = AtomicU64::new(0);

fn count_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(std::boxed::Box::new(move |info| {
        let ours = thread::current().name().is_some_and(|name| name.starts_with("aicpu-"));
        PANICS.fetch_add(ours.into(), Relaxed);
        usual(info);
    }));
}

fn variable(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// Runs `quick` seeded cases on `at_once` threads. With `AICPU_FUZZ_SECONDS` it goes on with new
/// seeds for that long, and with `AICPU_FUZZ_SEED` it runs only that seed.
///
/// Each case returns the name of its outcome. Each outcome in `wanted` must make up at least the
/// given percentage of the cases, since inputs that are all refused at once would test nothing.
pub fn fuzz(
    (quick, at_once): (u64, usize),
    wanted: &[(&str, u64)],
    case: impl Fn(&mut Rng) -> &'static str + Sync,
) {
    static HOOK: Once = Once::new();
    HOOK.call_once(count_panics);
    let case = |random: &mut Rng| {
        let (before, outcome) = (PANICS.load(Relaxed), case(random));
        assert_eq!(PANICS.load(Relaxed), before, "a thread has panicked during this case");
        outcome
    };
    if let Some(seed) = variable("AICPU_FUZZ_SEED") {
        return println!("{}", case(&mut Rng::with_seed(seed)));
    }
    let end =
        variable("AICPU_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let (next, tally) = (AtomicU64::new(0), Mutex::new(BTreeMap::<&str, u64>::new()));
    let running = Vec::from_iter((0..at_once).map(|_| AtomicU64::new(IDLE)));
    let run_cases = |current: &AtomicU64| {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in seeds.take_while(|&seed| seed < quick || end > Some(Instant::now())) {
            current.store(seed, Relaxed);
            let outcome = case(&mut Rng::with_seed(seed));
            *tally.lock().unwrap().entry(outcome).or_default() += 1;
        }
    };
    thread::scope(|scope| {
        let (alive, ended) = mpsc::channel::<()>();
        for (current, alive) in running.iter().zip(std::iter::repeat_n(alive, at_once)) {
            scope.spawn(move || {
                let outcome =
                    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run_cases(current)));
                let (seed, _alive) = (current.swap(IDLE, Relaxed), alive);
                assert!(outcome.is_ok(), "that was AICPU_FUZZ_SEED={seed}");
            });
        }
        let mut earlier = Vec::new();
        while ended.recv_timeout(HANG) == Err(mpsc::RecvTimeoutError::Timeout) {
            let seeds = running.iter().map(|seed| seed.load(Relaxed));
            let seeds = Vec::from_iter(seeds.filter(|&seed| seed != IDLE));
            if let Some(seed) = seeds.iter().find(|seed| earlier.contains(*seed)) {
                // The test harness captures `eprintln!`, and the abort would lose its text.
                let words = std::format!("AICPU_FUZZ_SEED={seed} hangs\n");
                let _ = std::io::Write::write_all(&mut std::io::stderr(), words.as_bytes());
                std::process::abort();
            }
            earlier = seeds;
        }
    });
    let tally = tally.into_inner().unwrap();
    let all: u64 = tally.values().sum();
    eprintln!("{all} cases: {tally:?}");
    for (outcome, percent) in wanted {
        let found = tally.get(outcome).copied().unwrap_or(0);
        assert!(100 * found >= percent * all, "only {found} of {all} cases are {outcome:?}");
    }
}

/// Picks a likely edge case: a small number, one near `usual`, or one at the limit of an integer
/// type.
pub fn odd_number(random: &mut Rng, usual: u64) -> u64 {
    let edge = random.choice([0, 1 << 8, 1 << 16, 1 << 31, 1 << 32, 1 << 63]).unwrap();
    match random.u8(..4) {
        0 => random.u64(..12),
        1 => usual.wrapping_add_signed(random.i64(-2..=2)),
        _ => u64::wrapping_sub(edge, random.u64(..2)),
    }
}
