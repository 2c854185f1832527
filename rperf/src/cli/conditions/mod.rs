//! Reads the text of `--fail-if`.

mod contradictions;
#[cfg(test)]
mod property_tests;
#[cfg(test)]
mod tests;

use crate::output::diff::Diff;
use crate::output::finding::{Domain, Field, Subject};
use crate::output::gate::{Check, Condition, LOST, Operator, Test, plain};
use crate::output::{Report, values};
use crate::reports::{self, PerKind};
use crate::text::pattern::fits;
use crate::text::units::Unit;

const NAME: Field = Field { subject: Subject::Any, ..Field::word("name", &[]) };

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
        let tests = tests.collect::<Result<Vec<_>, _>>()?;
        contradictions::check(&tests)?;
        Ok(Condition { text: words.join(" "), tests: tests.into_iter().map(|it| it.0).collect() })
    };
    words.split(|word| is(word, ["or", "||"])).map(condition).collect()
}

fn test<R: Report>(text: &str) -> Result<(Test, Field), String> {
    let test = |name: String, field: Field, check| {
        (Test { field: name, subject: field.subject, selects: field.selects, check }, field)
    };
    if let Some((pattern, wanted)) = equation(text, NAME.name) {
        return Ok(test(NAME.name.into(), NAME, Check::Name { pattern, wanted }));
    }
    let split =
        OPERATORS.iter().find_map(|(sign, operator)| Some((text.rsplit_once(sign)?, *operator)));
    let typed = split.map_or(text, |((name, _), _)| name).trim();
    let (name, field) = field::<R>(typed)?;
    let check = match (field.domain, split) {
        (Domain::Flag, None) => Check::Flag,
        (Domain::Flag, Some(_)) => {
            return Err(format!("`{typed}` is true or false, so write it alone"));
        }
        (Domain::Word(words), _) => {
            let is_known = |(pattern, _): &(String, bool)| {
                words.is_empty() || words.iter().any(|word| fits(&plain(pattern), &plain(word)))
            };
            let (pattern, wanted) = (equation(text, typed).filter(is_known))
                .ok_or_else(|| format!("write `{name} =` and one of {}", words.join(", ")))?;
            Check::Word { pattern, wanted }
        }
        (Domain::Number(unit), None) => {
            let example = if unit == Unit::Ns { "10ms" } else { "10" };
            return Err(format!(
                "add a limit, in quotes to keep `>` from the shell: '{typed} > {example}'"
            ));
        }
        (Domain::Number(unit), Some(((_, written), operator))) => {
            let limit = amount(written.trim(), unit)?;
            let may_be_fraction =
                0.0 < limit && (limit < 1.0 || limit == 1.0 && matches!(operator, Operator::Below));
            if unit == Unit::Percent && may_be_fraction && !written.ends_with('%') {
                let scaled = (1e6 * limit).round() / 1e4;
                return Err(format!("`{name}` is a percentage; write {scaled}% or {limit}%"));
            }
            Check::Limit { unit, operator, limit }
        }
    };
    Ok(test(name, field, check))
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

fn field<R: Report>(typed: &str) -> Result<(String, Field), String> {
    let known = || R::FIELDS.iter().chain([&LOST]);
    if let Some(field) = known().find(|field| is_named(field, typed)) {
        return Ok((field.name.into(), *field));
    }
    // Another command's field is a mistake, and not the name of an event.
    let kinds = reports::all::<Fields>().into_iter().chain([Fields::of::<Diff>()]);
    let is_foreign = kinds.flat_map(|fields| fields.0).any(|field| is_named(field, typed));
    match R::other_field(typed) {
        Some((name, unit)) if !(is_foreign || typed.is_empty() || typed.contains(['<', '>'])) => {
            Ok((name, Field::number("", unit)))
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
    number.map(|number| number * factor).filter(|it| it.is_finite()).ok_or_else(|| {
        let ending = endings.first().map_or("", |(end, _)| end);
        format!("`{text}` is no limit; write a number such as 100 or 1.5{ending}")
    })
}
