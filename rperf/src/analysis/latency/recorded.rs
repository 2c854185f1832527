//! Known answers on the saved traces of real services.

use super::report;
use crate::analysis::saved_trace;
use crate::schema::Kind::{self, *};

/// The trace, its cause's kind, and parts of that cause's name and of its advice.
const ANSWERS: [(&str, Kind, &str, &str); 7] = [
    ("fastapi_blocking", Io, "127.0.0.1:20200", "charge_card blocks"),
    ("go_actor", Queued, "main.publishRanking", ""),
    ("go_singleflight", Io, "127.0.0.1:20200", ""),
    ("java_token", Lock, "TokenCache", "requestToken holds it"),
    ("node_pool", Lock, "libuv's thread pool", ""),
    ("postgres_idle", Lock, "transactionid", "idle transaction"),
    ("redis_fork", Kernel, "fork", "snapshot"),
];

#[test]
fn the_first_cause_is_the_known_one_and_no_request_is_a_long_poll() {
    for (trace, kind, name, advice) in ANSWERS {
        let report = report(&saved_trace(trace), None);
        let cause = &report.causes[0];
        assert_eq!((cause.kind, cause.minor, report.long_polls), (kind, false, 0), "{trace}");
        assert!(cause.name.contains(name) && cause.fix.contains(advice), "{trace}: {cause:?}");
    }
}

#[test]
fn a_healthy_service_has_only_minor_causes() {
    let report = report(&saved_trace("node_healthy"), None);
    assert!(report.causes.iter().all(|cause| cause.minor) && report.requests.is_some());
}
