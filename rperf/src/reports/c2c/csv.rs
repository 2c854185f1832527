//! The report as CSV: a row for each offset, with its line's fields first.

use super::report::{Line, Offset, Report, Verdict};
use crate::output::csv::{Csv, Field};

const COLUMNS: &str = "address line verdict offset size name samples reads writes cpus nodes pids \
    tids comm function source dso code_address rmt_hitm lcl_hitm rmt_peer lcl_peer \
    rmt_hitm_count rmt_hitm_mean rmt_hitm_median rmt_hitm_stddev \
    lcl_hitm_count lcl_hitm_mean lcl_hitm_median lcl_hitm_stddev \
    load_count load_mean load_median load_stddev line_cost_ns minor";

pub fn rows(report: &Report) -> Csv {
    let rows = report.lines.iter().flat_map(|line| line.offsets.iter().map(|it| row(line, it)));
    Csv { columns: COLUMNS.split_whitespace().collect(), rows: rows.collect() }
}

fn row(line: &Line, offset: &Offset) -> Vec<Field> {
    let (usage, site) = (&offset.usage, &offset.site);
    // Spaces, because a spreadsheet reads `0-3` as a date and `1,200` as a number.
    let ids = |ids: &[u32]| {
        let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
        Field::text(ids.join(" ").as_str())
    };
    let verdict = line.verdict.map(|verdict| Verdict::words(verdict).replace(' ', "-"));
    let mut row = vec![
        Field::number(line.address),
        Field::text(line.name.as_str()),
        Field::text(verdict.as_deref()),
        Field::number(offset.offset),
        Field::measured(offset.size),
        Field::text(offset.name.as_deref()),
    ];
    row.extend([usage.samples, usage.reads, usage.writes].map(Field::number));
    row.extend([&usage.cpus, &usage.nodes, &offset.pids, &offset.tids].map(|list| ids(list)));
    row.extend(
        [&site.comm, &site.function, &site.source, &site.dso].map(|it| Field::text(it.as_deref())),
    );
    row.push(Field::measured(offset.code_address));
    let transfers = usage.transfers.map(|it| [it.rmt_hitm, it.lcl_hitm, it.rmt_peer, it.lcl_peer]);
    row.extend((0..4).map(|kind| Field::measured(transfers.map(|counts| counts[kind]))));
    for class in 0..3 {
        let latency = usage.cycles.as_ref().map(|cycles| cycles.classes()[class]);
        row.push(Field::measured(latency.map(|it| it.count)));
        let figures = latency.map_or([None; 3], |it| [it.mean, it.median, it.stddev]);
        row.extend(figures.map(Field::measured));
    }
    row.extend([Field::measured(line.cost_ns), Field::number(line.minor)]);
    row
}
