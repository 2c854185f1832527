//! `rperf serve`: lock contention for Prometheus to scrape.

mod http;
mod metrics;
mod series;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep_until};

use self::metrics::Metrics;
use crate::exit::Status;
use crate::output::console;
use crate::reports::lock::{Capture, Options};
use crate::target::{Target, TargetSpec};

/// A scrape collects what is new, so that rates come out true, but not more often than this.
const FRESH_FOR: Duration = Duration::from_millis(500);
/// Without scrapes, collecting keeps what waits to be named small.
const COLLECT_AT_LEAST_EVERY: Duration = Duration::from_secs(10);
const MOST_LOGGED_WARNINGS: usize = 100;

pub async fn run(
    spec: TargetSpec,
    options: Options,
    address: SocketAddr,
    most_locks: usize,
) -> Result<Status> {
    let mut target = Target::prepare(spec)?;
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
    let mut capture = Capture::attach(&target, options)?;
    capture.start(&mut target);
    console::note(&format!("serving http://{}/metrics", listener.local_addr()?));
    if !address.ip().is_loopback() {
        console::warn("whoever can reach this address can read the names of the locks");
    }

    let mut scrapes = http::scrapes(listener);
    let mut metrics = Metrics::new(&target.description, most_locks);
    let mut logged = HashSet::new();
    let (mut collected, mut page) = (Instant::now(), None);
    loop {
        let scrape = tokio::select! {
            _ = target.ended() => break,
            scrape = scrapes.recv() => scrape,
            () = sleep_until(collected + COLLECT_AT_LEAST_EVERY) => None,
            () = capture.gather() => None,
        };
        if page.is_none() || collected.elapsed() >= FRESH_FOR {
            let began = Instant::now();
            let interval = capture.take_report(&target);
            metrics.add(&interval);
            metrics.probes_ns = capture.cost().run_time_ns;
            metrics.collecting += began.elapsed();
            for warning in interval.header.warnings {
                if logged.len() < MOST_LOGGED_WARNINGS && logged.insert(warning.clone()) {
                    console::warn(&warning);
                }
            }
            (collected, page) = (Instant::now(), None);
        }
        if let Some(scrape) = scrape {
            // The client may have given up.
            let _ = scrape.send(page.get_or_insert_with(|| metrics.page()).clone());
        }
    }
    drop(capture);
    Ok(target.finish().await.status)
}
