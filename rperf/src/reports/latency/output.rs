//! A latency report in each format, and what gates and comparisons see in it.

use anyhow::Result;

use super::report::{Blame, Cause, Report, SCHEMA, Stall, label};
use super::table::View;
use super::{merge, page, table};
use crate::analysis::latency;
use crate::output::csv::{self, Csv};
use crate::output::finding::{Field, Finding, FindingKind, Per, Reading};
use crate::output::html::Page;
use crate::output::profile::{Profile, Stack};
use crate::output::style::Style;
use crate::output::timeline::Mark;
use crate::output::{self, Format};
use crate::schema::{Header, Kind};
use crate::text::units::Unit;
use crate::trace::Trace;

const KINDS: [&str; 11] = [
    "work",
    "queued",
    "lock",
    "gc",
    "io",
    "sleep",
    "kernel",
    "scheduling",
    "quota",
    "other-processes",
    "unexplained",
];
const KIND: Field = Field::word("kind", &KINDS);
const DELAY: Field = Field::number("delay", Unit::Ns);
const REQUESTS: Field = Field::number("requests", Unit::Count).of_run();
const SLOW: Field = Field::number("slow", Unit::Count).of_run();
const P50: Field = Field::number("p50", Unit::Ns).of_run();
const P90: Field = Field::number("p90", Unit::Ns).of_run();
const P99: Field = Field::number("p99", Unit::Ns).of_run();
const MAX: Field = Field::number("max", Unit::Ns).of_run();
/// The longest.
const STALL: Field = Field::number("stall", Unit::Ns).of_run();

impl output::Report for Report {
    const SCHEMA: &str = SCHEMA;
    const FORMATS: &[Format] =
        &[Format::Folded, Format::FoldedHolders, Format::Pprof, Format::Perfetto];
    const FIELDS: &[Field] = &[KIND, DELAY, REQUESTS, SLOW, P50, P90, P99, MAX, STALL];

    type View = View;
    type Flags = View;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        table::report(self, view, style)
    }

    fn csv(&self, _: &View) -> Csv {
        use csv::Field;
        let columns = "row kind name count p50_ns p99_ns max_ns delay_ns minor culprit culprit_source waiter waiter_source fix";
        let none = || Field::text(None);
        let ports = self.ports.iter().map(|port| {
            let figures = port
                .requests
                .as_ref()
                .map(|it| [it.totals.count, it.p50_ns, it.p99_ns, it.totals.max_ns]);
            let mut row = vec![Field::text("port"), none(), Field::text(&*port.address)];
            row.extend((0..4).map(|index| Field::measured(figures.map(|all| all[index]))));
            row.resize(columns.split(' ').count(), none());
            row
        });
        let causes = self.causes.iter().map(|cause| {
            let mut row = Vec::from(["cause", cause.kind.name(), &cause.name].map(Field::text));
            row.extend([
                Field::number(cause.count),
                none(),
                none(),
                Field::measured(cause.longest_ns),
            ]);
            row.extend([Field::number(cause.delay_ns), Field::number(cause.minor)]);
            for site in [&cause.culprits, &cause.waiters].map(|it| it.first().map(|it| &it.site)) {
                row.push(Field::text(site.and_then(|it| it.function.as_deref())));
                row.push(Field::text(site.and_then(|it| it.source.as_deref())));
            }
            row.push(Field::text(&*cause.fix));
            row
        });
        Csv { columns: columns.split(' ').collect(), rows: ports.chain(causes).collect() }
    }

    fn page(&self, _: &View) -> Page {
        page::page(self, &self.profiles())
    }

    fn of_trace(trace: &Trace) -> Option<Self> {
        Some(latency::report(trace, None))
    }

    fn marks(&self, trace: &Trace) -> Vec<Mark> {
        self.stalls.iter().flat_map(|stall| marks(stall, trace)).collect()
    }

    fn findings(&self, per: Per) -> Vec<Finding> {
        let requests = self.requests.as_ref();
        let [p50, p90, p99, max] = [0, 1, 2, 3].map(|index| {
            requests.map(|it| [it.p50_ns, it.p90_ns, it.p99_ns, it.totals.max_ns][index])
        });
        let stall = self.stalls.first().map_or(0, |stall| stall.duration_ns);
        let cost = |name, ns: Option<u64>| ns.map(|ns| Reading::cost(name, Unit::Ns, [ns as f64]));
        let readings = [cost("p99", p99), cost("p50", p50), cost("longest stall", Some(stall))];
        let count = requests.map_or(0, |it| it.totals.count);
        let whole = Finding::new(FindingKind::Benchmark, "latency")
            .with(REQUESTS, self.sees_requests.then_some(count))
            .with(SLOW, requests.map(|_| self.slow))
            .with(P50, p50)
            .with(P90, p90)
            .with(P99, p99)
            .with(MAX, max)
            .with(STALL, stall)
            .compared_by(readings.into_iter().flatten());
        self.causes.iter().map(|cause| finding(self, cause, per)).chain([whole]).collect()
    }

    fn profiles(&self) -> Vec<Profile> {
        let profile = |names, blames: fn(&Cause) -> &Vec<Blame>| {
            let stacks = self.causes.iter().flat_map(|cause| {
                let stack = |it: &Blame| Stack::at(&[&cause.label()], &it.site, 1, it.delay_ns);
                blames(cause).iter().map(move |it| Stack { estimated: true, ..stack(it) })
            });
            Profile { names, unit: Unit::Ns, stacks: stacks.collect() }
        };
        vec![
            profile(["waiters", "delay"], |it| {
                if it.waiters.is_empty() { &it.culprits } else { &it.waiters }
            }),
            profile(["culprits", "delay_caused"], |it| &it.culprits),
        ]
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        merge::merge(self, other, false);
        Ok(())
    }

    fn blind_spot(&self, field: &str, limit: Option<f64>) -> Option<String> {
        let threshold = crate::text::units::duration(self.threshold_ns);
        (field == STALL.name && limit? < self.threshold_ns as f64)
            .then(|| format!("stalls under {threshold} were not looked for; lower --slower-than"))
    }
}

fn finding(report: &Report, cause: &Cause, per: Per) -> Finding {
    let run = [(cause.delay_ns as f64, report.header.duration_ns)];
    // These have other names from run to run, and are still the same cause.
    let class = matches!(cause.kind, Kind::OtherProcesses | Kind::Quota);
    Finding {
        class: class.then(|| cause.kind.name().into()),
        subtype: Some(cause.kind.name().into()),
        minor: cause.minor,
        ..Finding::new(FindingKind::Cause, &cause.name)
    }
    .with(KIND, cause.kind.name())
    .with(DELAY, cause.delay_ns)
    .compared_by((!cause.minor).then(|| Reading::amount("delay", Unit::Ns, &run, per)))
}

/// A stall's slowest request with its path below it, if it lies in the trace.
fn marks(stall: &Stall, trace: &Trace) -> Vec<Mark> {
    let window = &trace.schedule.window;
    let mark = |name: String, start_ns: u64, duration_ns: u64| {
        let start = stall.wall_clock_ns.saturating_add(start_ns);
        let [start_ns, end_ns] = [start, start.saturating_add(duration_ns)]
            .map(|time| time.saturating_sub(trace.wall_clock_ns).min(window.end - window.start));
        let details = Vec::from_iter(stall.tid.map(|tid| ("thread", tid.to_string())));
        (start_ns < end_ns).then(|| Mark {
            track: "Stalls".into(),
            name,
            start_ns,
            end_ns,
            details,
        })
    };
    let path =
        stall.path.iter().map(|it| mark(label(it.kind, &it.name), it.start_ns, it.duration_ns));
    let whole = mark(table::introduction(stall), 0, stall.duration_ns);
    [whole].into_iter().chain(path).flatten().collect()
}
