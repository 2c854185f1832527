//! Known answers on the saved traces of real runs.

use super::why;
use crate::analysis::saved_trace;
use crate::reports::why::report::Kind::{self, *};
use crate::reports::why::report::{Outcome, Report};

/// The trace, its cause's kind, a part of that cause's name, and a function in its culprit's stack.
const ANSWERS: [(&str, Kind, &str, Option<&str>); 25] = [
    ("asyncio_cache", Lock, "GeoCache.lookup", Some("GeoCache.fetch")),
    ("connection_pool", Lock, "connections", Some("run_query")),
    ("deadlock", Deadlock, "a and b", None),
    ("fastapi_sync", Io, "127.0.0.1:18432", Some("load_user")),
    ("inherited_affinity", Affinity, "affinity", None),
    ("java_pinned", Io, "127.0.0.1:20200", Some("Prices.loadPrice")),
    ("java_polling_consumer", Sleep, "Ingest.dispatch", None),
    ("java_uneven", Imbalance, "Thumbs.encode", None),
    ("nginx_accept", Imbalance, "", Some("deflate")),
    ("nginx_one", TooFewThreads, "", Some("deflate")),
    ("node_backend", Io, "127.0.0.1:19411", None),
    ("node_gzip", Serial, "packFeed", None),
    ("omp_imbalance", Imbalance, "", Some("solve_row")),
    ("omp_oversubscribed", Oversubscription, "relax", None),
    ("python_nagle", Io, "Nagle", None),
    ("python_serial", Serial, "build_index", None),
    ("rclone_pacer", Sleep, "Pacer", None),
    ("samtools_pipe", Producer, "samtools reads.bam", Some("bgzf_compress")),
    ("serial_load", Serial, "", Some("load_input")),
    ("spin_barrier", Oversubscription, "", Some("meet")),
    ("spin_lock", Lock, "journal.busy", Some("render_entry")),
    ("sqlite_busy", Lock, "db1", None),
    ("sync_under_lock", Lock, "wal.guard", Some("flush_log")),
    ("vips_png", Producer, "", Some("deflate")),
    ("xz_uneven", Imbalance, "xz big", None),
];

fn report(name: &str) -> Report {
    why(&saved_trace(name))
}

#[test]
fn the_first_cause_is_the_known_one() {
    for (trace, kind, name, function) in ANSWERS {
        let report = report(trace);
        let cause = &report.causes[0];
        assert_eq!((cause.kind, cause.minor), (kind, false), "{trace}");
        assert!(cause.name.contains(name), "{trace}: {}", cause.name);
        if let Some(function) = function {
            let stack = &cause.culprits[0].site.stack;
            assert!(stack.iter().any(|it| it == function), "{trace}: {stack:?}");
        }
    }
}

#[test]
fn a_program_that_scales_has_only_minor_causes() {
    let report = report("scales_well");
    assert_eq!(report.outcome, Some(Outcome::Busy));
    assert!(report.causes.iter().all(|cause| cause.minor));
}

#[test]
fn a_lock_keeps_the_waits_that_are_too_short_to_be_seen() {
    let report = report("go_short_waits");
    assert!(report.causes[0].kind == Lock && report.causes[0].cores > 0.6, "{}", report.verdict);
    assert!(report.causes.iter().all(|cause| cause.kind != Serial || cause.minor));
}

#[test]
fn advice_names_what_the_evidence_shows() {
    for (trace, words) in [
        ("asyncio_executor", "max_workers"),
        ("java_pinned", "pinned"),
        ("python_nagle", "TCP_NODELAY"),
        ("tiny_tasks", "for a batch"),
    ] {
        assert!(report(trace).causes[0].fix.contains(words), "{trace}");
    }
}

#[test]
fn a_jobs_longest_step_is_its_first_limit() {
    let trace = saved_trace("xz_uneven");
    let charged =
        || trace.schedule.threads.values().filter(|it| it.is_target).map(|it| it.cpu_ns as f64);
    let cores = charged().sum::<f64>() / charged().fold(0.0, f64::max);
    let limit = &why(&trace).limits[0];
    assert!(
        limit.name == "xz big" && (limit.max_cores.likely / cores - 1.0).abs() < 0.1,
        "{cores}: {:?}",
        limit.max_cores
    );
}
