use super::*;
use crate::output::gate;
use crate::reports::lock::Report as Locks;
use crate::reports::lock::report::{Lock, Scope};

fn judge(text: &str) -> (u8, String) {
    let lock = |name: &str, scope, wait_ns, count| {
        let mut lock = Lock { name: name.into(), scope, ..Lock::default() };
        lock.figures.add_waits(wait_ns, count);
        lock
    };
    let locks = vec![
        lock("Map<K>::guard", Scope::User, 40_000_000, 2),
        lock("mmap_lock", Scope::Kernel, 10_000_000, 18_204),
        lock("slots[1]", Scope::User, 10, 1),
        lock("slots[2]", Scope::User, 20, 1),
    ];
    let report = Locks { locks, traced: vec![Scope::Kernel, Scope::User], ..Locks::default() };
    let (status, messages) = gate::judge(&parse::<Locks>(text).unwrap(), &report);
    (status.0, messages.concat().lines().skip(1).collect::<Vec<_>>().join("; "))
}

#[test]
fn a_member_of_a_class_is_judged_only_by_its_name() {
    assert_eq!(judge("contended < 2").0, 0);
    assert_eq!(judge("name = slots* and contended > 0").1, "slots[], contended is 2");
    assert_eq!(judge("name = slots[2] and contended > 0").1, "slots[2], contended is 1");
}

#[test]
fn ordinary_spellings_agree() {
    for text in ["wait_max > 10ms", " WAIT-MAX>0.01 s", "max wait > 10000µs", "max_wait ≥ 40 MS"]
    {
        assert_eq!(judge(text), (3, "Map<K>::guard, wait_max is 40.00 ms".into()), "{text}");
    }
    for text in ["contended > 18k", "contended == 18,204", "contended >= 1_000", "contended != 2"] {
        assert_eq!(judge(text), (3, "mmap_lock, contended is 18,204".into()), "{text}");
    }
}

#[test]
fn all_tests_of_a_condition_are_about_one_finding() {
    assert_eq!(judge("wait_max > 20ms and contended > 100").0, 0);
    assert_eq!(judge("wait_max > 1s OR Scope = KERNEL"), (3, "mmap_lock".into()));
    assert_eq!(judge("name = map<k>::* and contended < 5").0, 3);
    assert_eq!(judge("name != \"Map*\" and wait_min > 20ms").0, 0);
}

#[test]
fn what_was_not_measured_does_not_pass() {
    assert_eq!(judge("acquired > 5").0, 1);
    assert_eq!(judge("name = absent and acquired > 5").0, 0);
    assert_eq!(judge("contended > 1M and acquired > 5").0, 0);
    assert_eq!(judge("acquired > 5 or contended > 5").0, 3);
}

#[test]
fn doubtful_conditions_are_refused_with_the_cure() {
    let cases = [
        ("wait_max > 10", "add a unit"),
        ("wait_max", "in quotes"),
        ("wait > 1s", "choose from wait_max"),
        ("", "choose from"),
        ("contended > 1 and", "choose from"),
        ("contended > 1,5", "no limit"),
        ("contended > nan", "no limit"),
        ("contended > 10ms", "no limit"),
        ("deadlock > 1", "alone"),
        ("scope = kernal", "one of kernel, user"),
        ("scope > 1", "one of kernel, user"),
        ("contended < 0", "goes from 0 up"),
        ("wait_max > 1s and wait_max < 1ms", "never trip"),
        ("scope = user and scope = kernel", "never trip"),
        ("scope != *", "never trip"),
        ("name = a and name = b", "never trip"),
        ("name = cart.* and name != cart*", "never trip"),
        ("name =", "never trip"),
    ];
    for (text, cure) in cases {
        assert!(parse::<Locks>(text).unwrap_err().contains(cure), "{text}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::seeded_cases(256))]

    #[test]
    fn any_text_gives_conditions_or_a_reason(text in "(wait_max|contended|name|scope|and|or|[<>=!≥,. %-]|[0-9]{1,20}|ms|k|\\PC){0,8}") {
        match parse::<Locks>(&text) {
            Ok(conditions) => proptest::prop_assert!(conditions.iter().all(|it| !it.tests.is_empty())),
            Err(reason) => proptest::prop_assert!(!reason.is_empty()),
        }
    }
}
