//! As heap_locks.c.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock};
use std::thread::{sleep, spawn};
use std::time::Duration;

#[derive(Default)]
struct Cache {
    entries: Mutex<HashMap<u64, u64>>,
    routes: RwLock<Vec<u64>>,
    journal: Arc<Mutex<String>>,
}

fn hold<Guard>(take: impl Fn() -> Guard) {
    for _ in 0..15 {
        let guard = take();
        sleep(Duration::from_millis(1));
        drop(guard);
        sleep(Duration::from_micros(100));
    }
}

fn main() {
    let cache = Arc::new(Cache::default());
    let start = |cache: Arc<Cache>| {
        spawn(move || {
            hold(|| cache.entries.lock().unwrap());
            hold(|| cache.routes.write().unwrap());
            hold(|| cache.journal.lock().unwrap());
        })
    };
    [(); 3].map(|()| start(cache.clone())).into_iter().for_each(|thread| thread.join().unwrap());
}
