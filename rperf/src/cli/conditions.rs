//! Reads the text of `--fail-if`.

use crate::output::diff::Diff;
use crate::output::finding::{Domain, Field};
use crate::output::gate::{Condition, LOST, Operator, Test, plain};
use crate::output::pattern::fits;
use crate::output::units::Unit;
use crate::output::{Report, values};
use crate::reports::{self, PerKind};

/// Each before those that it contains. `=` comes last because the names of events have it too.
const OPERATORS: [(&str, Operator); 9] = [
    (">=", Operator::AtLeast),
    ("≥", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("≤", Operator::AtMost),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("!=", Operator::Unequal),
    ("==", Operator::Equal),
    ("=", Operator::Equal),
];

/// The alternatives in `text`, any of which trips the gate.
pub fn parse<R: Report>(text: &str) -> Result<Vec<Condition>, String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let is =
        |word: &str, names: [&str; 2]| names.iter().any(|name| word.eq_ignore_ascii_case(name));
    let condition = |words: &[&str]| {
        let tests =
            words.split(|word| is(word, ["and", "&&"])).map(|words| test::<R>(&words.join(" ")));
        Ok(Condition { text: words.join(" "), tests: tests.collect::<Result<_, String>>()? })
    };
    words.split(|word| is(word, ["or", "||"])).map(condition).collect()
}

fn test<R: Report>(text: &str) -> Result<Test, String> {
    if let Some((pattern, wanted)) = equation(text, "name") {
        return Ok(Test::Name { pattern, wanted });
    }
    let split =
        OPERATORS.iter().find_map(|(sign, operator)| Some((text.rsplit_once(sign)?, *operator)));
    let typed = split.map_or(text, |((name, _), _)| name).trim();
    let (field, domain) = field::<R>(typed)?;
    match (domain, split) {
        (Domain::Flag, None) => Ok(Test::Flag(field)),
        (Domain::Flag, Some(_)) => Err(format!("`{typed}` is true or false, so write it alone")),
        (Domain::Word(words), _) => {
            let is_known = |(pattern, _): &(String, bool)| {
                words.is_empty() || words.iter().any(|word| fits(&plain(pattern), &plain(word)))
            };
            let (pattern, wanted) = (equation(text, typed).filter(is_known))
                .ok_or_else(|| format!("write `{field} =` and one of {}", words.join(", ")))?;
            Ok(Test::Word { field, pattern, wanted })
        }
        (Domain::Number(unit), None) => {
            let example = if unit == Unit::Ns { "10ms" } else { "10" };
            Err(format!("add a limit, in quotes to keep `>` from the shell: '{typed} > {example}'"))
        }
        (Domain::Number(unit), Some(((_, limit), operator))) => {
            Ok(Test::Limit { field, unit, operator, limit: amount(limit.trim(), unit)? })
        }
    }
}

/// The pattern in `left = PATTERN` or `left != PATTERN`, and whether it is the former.
fn equation(text: &str, left: &str) -> Option<(String, bool)> {
    let (typed, pattern) = text.split_once('=')?;
    let pattern = pattern.trim_start_matches('=').trim().trim_matches(['"', '\'']);
    let is_left = typed.trim_end_matches('!').trim().eq_ignore_ascii_case(left);
    is_left.then(|| (pattern.into(), !typed.ends_with('!')))
}

/// The fields of one kind of report.
struct Fields(&'static [Field]);

impl PerKind for Fields {
    fn of<R: Report>() -> Self {
        Self(R::FIELDS)
    }
}

fn field<R: Report>(typed: &str) -> Result<(String, Domain), String> {
    let known = || R::FIELDS.iter().chain([&LOST]);
    if let Some(field) = known().find(|field| is_named(field, typed)) {
        return Ok((field.name.into(), field.domain));
    }
    // Another command's field is a mistake, and not the name of an event.
    let kinds = reports::all::<Fields>().into_iter().chain([Fields::of::<Diff>()]);
    let is_foreign = kinds.flat_map(|fields| fields.0).any(|field| is_named(field, typed));
    match R::other_field(typed) {
        Some((name, unit)) if !(is_foreign || typed.is_empty() || typed.contains(['<', '>'])) => {
            Ok((name, Domain::Number(unit)))
        }
        other => {
            let names: Vec<_> = known().map(|field| field.name).collect();
            let events = if other.is_some() { ", or an event" } else { "" };
            Err(format!("this report has no `{typed}`; choose from {}{events}", names.join(", ")))
        }
    }
}

/// The words may come in any order, since the tables say `max wait` and perf says `avg_wait`.
fn is_named(field: &Field, typed: &str) -> bool {
    let words = |name: &str| {
        let mut words: Vec<_> = plain(name).split('_').map(String::from).collect();
        words.sort_unstable();
        words
    };
    words(field.name) == words(typed)
        || (field.name.starts_with("wait_p") && field.name["wait_".len()..] == plain(typed))
}

fn amount(text: &str, unit: Unit) -> Result<f64, String> {
    if unit == Unit::Ns {
        return values::duration_with_unit(text).map(|time| time.as_nanos() as f64);
    }
    let endings: &[(&str, f64)] = match unit {
        Unit::Count => &[("k", 1e3), ("m", 1e6), ("g", 1e9)],
        Unit::Percent => &[("%", 1.0)],
        Unit::GbPerS => &[("gb/s", 1.0), ("gb/sec", 1.0), ("mb/s", 1e-3), ("mb/sec", 1e-3)],
        _ => &[],
    };
    let plain = text.to_lowercase().replace('_', "");
    let ending = endings.iter().find_map(|(end, factor)| Some((plain.strip_suffix(end)?, *factor)));
    let (number, factor) = ending.unwrap_or((&plain, 1.0));
    // Counts are pasted from tables as 18,204. Any other comma may be a decimal one.
    let is_grouped =
        unit == Unit::Count && number.trim().split(',').skip(1).all(|group| group.len() == 3);
    let number = if is_grouped { number.replace(',', "") } else { number.into() };
    let number = number.trim().parse::<f64>().ok().filter(|n| n.is_finite() && *n >= 0.0);
    number.map(|number| number * factor).ok_or_else(|| {
        let ending = endings.first().map_or("", |(end, _)| end);
        format!("`{text}` is no limit; write a number such as 100 or 1.5{ending}")
    })
}

#[cfg(test)]
mod tests {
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
        for text in
            ["wait_max > 10ms", " WAIT-MAX>0.01 s", "max wait > 10000µs", "max_wait ≥ 40 MS"]
        {
            assert_eq!(judge(text), (3, "Map<K>::guard, wait_max is 40.00 ms".into()), "{text}");
        }
        for text in
            ["contended > 18k", "contended == 18,204", "contended >= 1_000", "contended != 2"]
        {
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
}
