//! Known answers on the saved traces of real runs.

use std::fs::File;
use std::path::Path;

use super::why;
use crate::reports::why::report::Kind::{self, *};
use crate::reports::why::report::{Outcome, Report};
use crate::trace::file::decode;

/// The trace, its cause's kind, a part of that cause's name, and a function in its culprit's stack.
const ANSWERS: [(&str, Kind, &str, Option<&str>); 17] = [
    ("connection_pool", Lock, "connections", Some("run_query")),
    ("deadlock", Deadlock, "a and b", None),
    ("fastapi_sync", Io, "127.0.0.1:18432", Some("load_user")),
    ("inherited_affinity", Affinity, "affinity", None),
    ("nginx_accept", Imbalance, "", Some("deflate")),
    ("nginx_one", TooFewThreads, "", Some("deflate")),
    ("node_backend", Io, "127.0.0.1:19411", None),
    ("omp_imbalance", Imbalance, "", Some("solve_row")),
    ("omp_oversubscribed", Oversubscription, "relax", None),
    ("python_serial", Serial, "build_index", None),
    ("serial_load", Serial, "", Some("load_input")),
    ("spin_barrier", Oversubscription, "", Some("meet")),
    ("spin_lock", Lock, "journal.busy", Some("render_entry")),
    ("sqlite_busy", Lock, "db1", None),
    ("sync_under_lock", Lock, "wal.guard", Some("flush_log")),
    ("vips_png", Producer, "", Some("deflate")),
    ("xz_uneven", Imbalance, "xz big", None),
];

fn report(name: &str) -> Report {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/traces");
    why(&decode(File::open(folder.join(name).with_extension("trace")).unwrap()).unwrap())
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
