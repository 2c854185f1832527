//! Deflates blocks, each in a task of its own, and sums their sizes.

use miniz_oxide::deflate::compress_to_vec;
use std::sync::Arc;
use tokio::sync::{mpsc, Semaphore};

async fn submit(sizes: mpsc::Sender<usize>) {
    let block: Arc<String> = Arc::new((0..6000).map(|row| format!("{row}\n")).collect());
    let in_flight = Arc::new(Semaphore::new(32));
    for _ in 0..4000 {
        let permit = in_flight.clone().acquire_owned().await.unwrap();
        let (block, sizes) = (block.clone(), sizes.clone());
        tokio::spawn(async move {
            let size = compress_to_vec(block.as_bytes(), 6).len();
            sizes.send(size).await.unwrap();
            drop(permit);
        });
    }
}

#[tokio::main]
async fn main() {
    let (sender, mut sizes) = mpsc::channel(64);
    tokio::spawn(submit(sender));
    let mut total = 0;
    while let Some(size) = sizes.recv().await {
        total += size;
    }
    println!("{total}");
}
