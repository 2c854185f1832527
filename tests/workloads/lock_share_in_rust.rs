//! `lock_share_in_rust THREADS PERCENT MICROSECONDS`: threads do that share of their work under one mutex.

use std::hint::black_box;
use std::sync::Mutex;
use std::time::{Duration, Instant};

static LEDGER: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn compute(steps: u64) -> u64 {
    (0..steps).fold(1u64, |x, _| black_box(x.wrapping_mul(3).wrapping_add(x >> 7)))
}

#[inline(never)]
fn post_entry(steps: u64) {
    let mut total = LEDGER.lock().unwrap();
    *total ^= compute(steps);
}

fn main() {
    let arguments: Vec<u64> = std::env::args().skip(1).map(|it| it.parse().unwrap()).collect();
    let [threads, percent, microseconds] = arguments[..] else { panic!("three numbers") };
    let inside = 500 * microseconds;
    let outside = inside * (100 - percent) / percent;
    let end = Instant::now() + Duration::from_millis(1500);
    std::thread::scope(|scope| {
        for mut random in 1..=threads {
            scope.spawn(move || {
                while Instant::now() < end {
                    random = random * 48_271 % 0x7fff_ffff;
                    black_box(compute(outside / 2 + random % (outside + 1)));
                    post_entry(inside);
                }
            });
        }
    });
}
