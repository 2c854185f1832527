//! `rperf serve`: lock contention, the budget of the cores and requests, for Prometheus to scrape.

mod budgets;
mod http;
mod metrics;
mod requests;
mod series;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout_at};

use self::metrics::Metrics;
use super::watch::{Analyses, Watch};
use crate::exit::Status;
use crate::kernel::bpf;
use crate::recorder::Recorder;
use crate::reports::lock::Options;
use crate::reports::why::Grouping;
use crate::targets::{Scope, TargetSpec};
use crate::text::console;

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
    wanted: Analyses,
) -> Result<Status> {
    let recorder = Recorder::prepare(spec)?;
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
    let target = &recorder.session.target;
    let grouping = match target.scope {
        Scope::System => Some(Grouping::Cgroup),
        Scope::Cgroups(_) => Some(Grouping::WatchedCgroups),
        _ => None,
    };
    let mut metrics = Metrics::new(&target.description, most_locks, grouping.is_some());
    let mut watch = Watch::start(recorder, options, Analyses { grouping, ..wanted })?;
    console::note(&format!("serving http://{}/metrics", listener.local_addr()?));
    if !address.ip().is_loopback() {
        console::warn("whoever can reach this address can read the names of the locks");
    }

    let mut scrapes = http::scrapes(listener);
    let mut logged = HashSet::new();
    let (mut collected, mut page) = (Instant::now(), None);
    loop {
        let next = timeout_at(collected + COLLECT_AT_LEAST_EVERY, scrapes.recv());
        let ControlFlow::Continue(scrape) = watch.run_until(next).await else { break };
        let scrape = scrape.ok().flatten();
        if page.is_none() || collected.elapsed() >= FRESH_FOR {
            let began = Instant::now();
            let interval = watch.take_interval().await?;
            metrics.add(&interval);
            metrics.probes_ns =
                bpf::program_stats(&watch.recorder().session.probes()?.ebpf).run_time_ns;
            metrics.collecting += began.elapsed();
            for warning in &interval.header().warnings {
                if logged.len() < MOST_LOGGED_WARNINGS && logged.insert(warning.clone()) {
                    console::warn(warning);
                }
            }
            (collected, page) = (Instant::now(), None);
        }
        if let Some(scrape) = scrape {
            // The client may have given up.
            let _ = scrape.send(page.get_or_insert_with(|| metrics.page()).clone());
        }
    }
    Ok(watch.recorder().finish().await.status)
}
