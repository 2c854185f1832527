//! Tasks whose waits are known: `awaits MODE SCHEDULER [IDLE_TASKS]`.
//!
//! It starts to work after a line of input, or its end. It prints the nanoseconds that its own
//! timers have for the waits, and those that the work took.

use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::runtime::Builder;
use tokio::sync::{Mutex, Notify, RwLock, Semaphore, mpsc};
use tokio::time::{sleep, timeout};

const HOLD: Duration = Duration::from_millis(10);
const TASKS: usize = 6;
const ROUNDS: usize = 20;

static BLOCKED_NS: AtomicU64 = AtomicU64::new(0);

struct Shop {
    prices: Mutex<u64>,
    catalog: RwLock<u64>,
    slots: Semaphore,
    orders: mpsc::Sender<u64>,
}

fn count_wait(since: Instant) {
    BLOCKED_NS.fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
}

async fn quote(shop: &Shop) {
    let start = Instant::now();
    let mut prices = shop.prices.lock().await; // quote takes
    count_wait(start);
    sleep(HOLD).await; // quote holds
    *prices += 1;
}

async fn reload(shop: &Shop) {
    let start = Instant::now();
    let mut catalog = shop.catalog.write().await; // reload takes
    count_wait(start);
    sleep(HOLD).await;
    *catalog += 1;
}

async fn upload(shop: &Shop) {
    let start = Instant::now();
    let _slot = timeout(Duration::from_secs(60), shop.slots.acquire()).await; // upload takes
    count_wait(start);
    sleep(HOLD).await;
}

async fn order(shop: &Shop) {
    let _ = shop.orders.send(1).await; // order sends
}

#[inline(never)]
fn legacy_lookup() {
    std::thread::sleep(HOLD);
    black_box(());
}

async fn count(shop: &Shop) {
    for round in 0..200_000 {
        let sum = (0..2000).fold(round, |sum: u64, it| black_box(sum ^ it).wrapping_mul(31));
        *shop.prices.lock().await ^= sum;
        tokio::task::yield_now().await;
    }
}

/// It is boxed, as a framework's handlers are.
fn handler<'a>(mode: &str, shop: &'a Shop) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>> {
    match mode {
        "mutex" => Box::pin(quote(shop)),
        "rwlock" => Box::pin(reload(shop)),
        "semaphore" => Box::pin(upload(shop)),
        "channel" => Box::pin(order(shop)),
        "blocking" => Box::pin(async { legacy_lookup() }),
        "offloaded" => Box::pin(async { drop(tokio::task::spawn_blocking(legacy_lookup).await) }),
        "busy" => Box::pin(count(shop)),
        _ => panic!("no such mode"),
    }
}

async fn ship(mut orders: mpsc::Receiver<u64>) {
    while orders.recv().await.is_some() {
        sleep(HOLD).await;
    }
}

async fn serve(mode: String, shop: Arc<Shop>) {
    for _ in 0..if mode == "busy" { 1 } else { ROUNDS } {
        handler(&mode, &shop).await;
    }
}

fn main() -> std::io::Result<()> {
    let arguments = Vec::from_iter(std::env::args());
    let mut builder = match arguments[2].as_str() {
        "current_thread" => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(2).enable_time().build()?;
    let never = Arc::new(Notify::new());
    for _ in 0..arguments.get(3).map_or(0, |count| count.parse().expect("a number")) {
        let never = never.clone();
        runtime.spawn(async move { never.notified().await });
    }
    let (orders, incoming) = mpsc::channel(1);
    let (prices, catalog) = Default::default();
    let shop = Arc::new(Shop { prices, catalog, slots: Semaphore::new(1), orders });
    runtime.spawn(ship(incoming));
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    let start = Instant::now();
    let spawn = |_| runtime.spawn(serve(arguments[1].clone(), shop.clone()));
    for task in Vec::from_iter((0..TASKS).map(spawn)) {
        runtime.block_on(task)?;
    }
    eprintln!("blocked {} elapsed {}", BLOCKED_NS.load(Relaxed), start.elapsed().as_nanos());
    Ok(())
}
