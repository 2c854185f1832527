//! Reads the text of `--fail-if`.

use crate::cli::values;
use crate::output::compare::Unit;
use crate::output::compare::gate;
use crate::output::compare::gate::{Condition, Gated, Operator, Test};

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
pub fn parse<R: Gated>(text: &str) -> Result<Vec<Condition>, String> {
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

fn test<R: Gated>(text: &str) -> Result<Test, String> {
    if let Some((_, pattern)) = text.split_once('=').filter(|(left, _)| is_name(left)) {
        let wanted = !text[..text.len() - pattern.len()].contains('!');
        let pattern = pattern.trim_start_matches('=').trim().trim_matches(['"', '\'']);
        return Ok(Test::Name { pattern: pattern.into(), wanted });
    }
    let split =
        OPERATORS.iter().find_map(|(sign, operator)| Some((text.rsplit_once(sign)?, *operator)));
    let typed = split.map_or(text, |((name, _), _)| name).trim();
    let known = gate::known::<R>().find(|(name, _)| gate::is_named(name, typed));
    let (figure, unit) = match known {
        Some((name, unit)) => (name.to_owned(), unit),
        None => (R::other_figure(typed)
            .filter(|_| !typed.is_empty() && !typed.contains(['<', '>'])))
        .map(|(name, unit)| (name, Some(unit)))
        .ok_or_else(|| {
            let names: Vec<_> = gate::known::<R>().map(|(name, _)| name).collect();
            let events = if R::other_figure("cycles").is_some() { ", or an event" } else { "" };
            format!("this report has no `{typed}`; choose from {}{events}", names.join(", "))
        })?,
    };
    match (unit, split) {
        (None, None) => Ok(Test::Flag(figure)),
        (None, Some(_)) => Err(format!("`{typed}` is true or false, so write it alone")),
        (Some(unit), None) => {
            let example = if unit == Unit::Ns { "10ms" } else { "10" };
            Err(format!("add a limit, in quotes to keep `>` from the shell: '{typed} > {example}'"))
        }
        (Some(unit), Some(((_, limit), operator))) => {
            Ok(Test::Limit { figure, unit, operator, limit: amount(limit.trim(), unit)? })
        }
    }
}

fn is_name(left: &str) -> bool {
    left.trim_end_matches('!').trim().eq_ignore_ascii_case("name")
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
    use crate::output::compare::gate::{Known, Subject};
    use crate::report::Header;

    struct Locks;

    impl Gated for Locks {
        const FIGURES: &'static [Known] = &[
            ("wait_max", Some(Unit::Ns)),
            ("contended", Some(Unit::Count)),
            ("acquired", Some(Unit::Count)),
            ("false_sharing", None),
        ];

        fn subjects(&self) -> Vec<Subject> {
            let lock = |name: &str, values: [Option<f64>; 4]| Subject {
                name: name.into(),
                figures: Self::FIGURES.iter().map(|known| known.0.into()).zip(values).collect(),
            };
            vec![
                lock("Map<K>::guard", [Some(40e6), Some(2.0), None, Some(0.0)]),
                lock("mmap_lock", [Some(10e6), Some(18_204.0), None, Some(1.0)]),
            ]
        }
    }

    fn judge(text: &str) -> (u8, String) {
        let (status, messages) =
            gate::judge(&parse::<Locks>(text).unwrap(), &Locks, &Header::default());
        (status.0, messages.concat().lines().skip(1).collect::<Vec<_>>().join("; "))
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
    fn all_tests_of_a_condition_are_about_one_subject() {
        assert_eq!(judge("wait_max > 20ms and contended > 100").0, 0);
        assert_eq!(judge("wait_max > 1s OR False-Sharing"), (3, "mmap_lock".into()));
        assert_eq!(judge("name = map<k>::* and contended < 5").0, 3);
        assert_eq!(judge("name != \"Map*\" and contended < 5").0, 0);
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
            ("false-sharing > 1", "alone"),
        ];
        for (text, cure) in cases {
            assert!(parse::<Locks>(text).unwrap_err().contains(cure), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_text_gives_conditions_or_a_reason(text in "(wait_max|contended|name|and|or|[<>=!≥,. %-]|[0-9]{1,20}|ms|k|\\PC){0,8}") {
            match parse::<Locks>(&text) {
                Ok(conditions) => proptest::prop_assert!(conditions.iter().all(|it| !it.tests.is_empty())),
                Err(reason) => proptest::prop_assert!(!reason.is_empty()),
            }
        }
    }
}
