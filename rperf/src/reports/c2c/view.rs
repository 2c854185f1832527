//! The user's choice of grouping, filter and order, applied to a report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::report::{Engine, Line, Offset, Report, Thread};
use crate::schema::Site;
use crate::sources::memory::data_source::Transfers;
use crate::sources::memory::latency::Latency;

#[derive(Clone, Debug, Default)]
pub struct View {
    /// Lists only the lines with such transfers.
    pub display: Option<Display>,
    /// What keeps the rows of one offset apart. Empty means the instruction.
    pub coalesce: Vec<Coalesce>,
    pub sort: Vec<SortKey>,
    /// 1 shows how many CPUs of each node took part, and 2 shows which.
    pub node_info: u8,
    pub stats_only: bool,
    pub show_all: bool,
    pub full_symbols: bool,
    pub no_source: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Display {
    Tot,
    Lcl,
    Rmt,
    Peer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Coalesce {
    Tid,
    Pid,
    Iaddr,
    Dso,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum SortKey {
    Samples,
    Reads,
    Writes,
    TotHitm,
    LclHitm,
    RmtHitm,
    TotPeer,
    MeanRmt,
    MeanLcl,
    MeanLoad,
    Median,
    Stddev,
}

impl Report {
    pub fn arrange(&mut self, view: &View) {
        let display = view.display_for(self);
        match (self.engine, view.display) {
            (Engine::Hardware, Some(_)) => self.lines.retain(|line| display.count(line.transfers) > 0),
            (Engine::Software, _) if view.needs_hardware() => self.header.warn(
                "the software engine measures no HITMs or cycles, so -d and sorting by them have no effect",
            ),
            _ => {}
        }
        let keys = [&view.sort[..], &[display.key(), SortKey::Samples, SortKey::Writes]].concat();
        let sort_rows = |line: &mut Line| {
            line.offsets.sort_by_cached_key(|offset| {
                let place = (offset.bytes(), offset.code_address, offset.tids.first().copied());
                (rank(&keys, display, offset.threads.iter()), place)
            });
        };
        self.lines.iter_mut().for_each(sort_rows);
        self.lines.sort_by_cached_key(|line: &Line| {
            let cost = line.cost_ns.filter(|_| view.sort.is_empty());
            (Reverse(cost), rank(&keys, display, line.threads()), line.address)
        });
        // Coalescing drops the code that lines are grouped by.
        self.findings = self.grouped();
        if view.sort.is_empty() {
            self.findings.sort_by_key(|it| Reverse((it.cost_ns, display.count(it.transfers))));
        }
        if view.coalesce.iter().any(|key| *key != Coalesce::Iaddr) {
            for line in &mut self.lines {
                line.offsets = coalesced(std::mem::take(&mut line.offsets), &view.coalesce);
                sort_rows(line);
            }
        }
    }
}

impl View {
    /// As in perf, a machine that reports peers and no HITMs is shown by its peers.
    pub fn display_for(&self, report: &Report) -> Display {
        let all = report.totals.unwrap_or_default().transfers;
        let has_only_peers = all.hitm() == 0 && all.peer() > 0;
        self.display.unwrap_or(if has_only_peers { Display::Peer } else { Display::Tot })
    }

    fn needs_hardware(&self) -> bool {
        let is_count = |key| matches!(key, SortKey::Samples | SortKey::Reads | SortKey::Writes);
        self.display.is_some() || !self.sort.iter().copied().all(is_count)
    }
}

impl Display {
    pub fn count(self, transfers: Option<Transfers>) -> u64 {
        let transfers = transfers.unwrap_or_default();
        match self {
            Self::Tot => transfers.hitm(),
            Self::Lcl => transfers.lcl_hitm,
            Self::Rmt => transfers.rmt_hitm,
            Self::Peer => transfers.peer(),
        }
    }

    fn key(self) -> SortKey {
        match self {
            Self::Tot => SortKey::TotHitm,
            Self::Lcl => SortKey::LclHitm,
            Self::Rmt => SortKey::RmtHitm,
            Self::Peer => SortKey::TotPeer,
        }
    }
}

/// Lower is worse. What was not measured comes last.
fn rank<'a>(
    keys: &[SortKey],
    display: Display,
    threads: impl Iterator<Item = &'a Thread> + Clone,
) -> Vec<u64> {
    let usages = || threads.clone().map(|thread| &thread.usage);
    let total = |counts: &mut dyn Iterator<Item = u64>| Some(counts.map(|n| n as f64).sum::<f64>());
    let transfers = |kind: Display| total(&mut usages().map(|usage| kind.count(usage.transfers)));
    let latency = |classes: std::ops::Range<usize>| {
        let cycles = usages().filter_map(|usage| usage.cycles.as_ref());
        Latency::sum(cycles.flat_map(|it| classes.clone().map(|class| it.classes()[class])))
    };
    let displayed = match display {
        Display::Rmt => 0..1,
        Display::Lcl => 1..2,
        Display::Tot | Display::Peer => 0..3,
    };
    let value = |key: &SortKey| match key {
        SortKey::Samples => total(&mut usages().map(|usage| usage.samples)),
        SortKey::Reads => total(&mut usages().map(|usage| usage.reads)),
        SortKey::Writes => total(&mut usages().map(|usage| usage.writes)),
        SortKey::TotHitm => transfers(Display::Tot),
        SortKey::LclHitm => transfers(Display::Lcl),
        SortKey::RmtHitm => transfers(Display::Rmt),
        SortKey::TotPeer => transfers(Display::Peer),
        SortKey::MeanRmt => latency(0..1).mean,
        SortKey::MeanLcl => latency(1..2).mean,
        SortKey::MeanLoad => latency(2..3).mean,
        SortKey::Median => latency(displayed.clone()).median,
        SortKey::Stddev => latency(displayed.clone()).stddev,
    };
    // The bits of floats that are not negative rise with their values.
    keys.iter().map(|key| value(key).map_or(u64::MAX, |value| !value.abs().to_bits() - 1)).collect()
}

fn coalesced(offsets: Vec<Offset>, keys: &[Coalesce]) -> Vec<Offset> {
    let by = |key| keys.contains(&key);
    let mut rows: BTreeMap<_, Offset> = BTreeMap::new();
    for mut offset in offsets {
        offset.callers.retain(|_| by(Coalesce::Iaddr));
        for thread in std::mem::take(&mut offset.threads) {
            let key = (
                (offset.offset, offset.size, offset.name.clone()),
                by(Coalesce::Pid).then_some(thread.pid),
                by(Coalesce::Tid).then_some(thread.tid),
                by(Coalesce::Iaddr).then(|| (offset.code_address, offset.site.function.clone())),
                by(Coalesce::Dso).then(|| offset.site.dso.clone()),
            );
            let row = rows.entry(key).or_insert_with(|| offset.clone());
            row.threads.push(thread);
            row.code_address.take_if(|ours| Some(*ours) != offset.code_address);
            keep_common(&mut row.site, &offset.site);
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.iter_mut().for_each(Offset::summarise);
    rows
}

fn keep_common(ours: &mut Site, theirs: &Site) {
    ours.function.take_if(|ours| Some(&*ours) != theirs.function.as_ref());
    ours.source.take_if(|ours| Some(&*ours) != theirs.source.as_ref());
    ours.dso.take_if(|ours| Some(&*ours) != theirs.dso.as_ref());
    if (&ours.stack, &ours.stack_sources) != (&theirs.stack, &theirs.stack_sources) {
        ours.stack.clear();
        ours.stack_sources.clear();
    }
}
