//! Four tasks take files from a queue, and run gzip on each.

use std::sync::Arc;
use tokio::{process::Command, sync::Mutex, task::JoinSet};

type Queue = Arc<Mutex<Vec<String>>>;

async fn compress(path: &str) {
    let gzip = Command::new("gzip").args(["--stdout", path]).status();
    assert!(gzip.await.unwrap().success());
}

async fn drain_queue(queue: Queue) {
    while let Some(path) = queue.lock().await.pop() {
        compress(&path).await;
    }
}

async fn drain_unlocked(queue: Queue) {
    loop {
        let next = queue.lock().await.pop();
        let Some(path) = next else { break };
        compress(&path).await;
    }
}

#[tokio::main]
async fn main() {
    let args: Vec<String> = std::env::args().collect();
    let queue = Arc::new(Mutex::new(vec![args[2].clone(); 100]));
    let mut workers = JoinSet::new();
    for _ in 0..4 {
        if args[1] == "held" {
            workers.spawn(drain_queue(queue.clone()));
        } else {
            workers.spawn(drain_unlocked(queue.clone()));
        }
    }
    workers.join_all().await;
}
