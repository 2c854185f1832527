//! Finds the conditions that no report could ever meet.

use crate::output::finding::{Domain, Field, Subject, Value};
use crate::output::gate::{Check, Test};
use crate::text::pattern::fits;
use crate::text::units::Unit;

/// Each test comes with its field. The error says why they cannot all hold.
pub fn check(tests: &[(Test, Field)]) -> Result<(), String> {
    for (test, field) in tests {
        let is_apart = |(other, _): &&(Test, Field)| matches!((test.subject, other.subject), (Subject::Part(a), Subject::Part(b)) if a != b);
        if let Some((other, _)) = tests.iter().find(is_apart) {
            return Err(format!(
                "`{}` and `{}` never hold for the same thing; join them with `or`",
                test.field, other.field
            ));
        }
        let same = tests.iter().filter(|(other, _)| other.field == test.field);
        let checks: Vec<_> = same.map(|(test, _)| &test.check).collect();
        if !can_all_hold(&checks, field) {
            let name = &test.field;
            return Err(match (field.domain, checks.len()) {
                (Domain::Number(unit), 1) => {
                    let (least, most) = (unit.show(field.least), unit.show(field.most));
                    let end =
                        if field.most < f64::MAX { format!("to {most}") } else { "up".into() };
                    format!("it can never trip, as `{name}` goes from {least} {end}")
                }
                (_, 1) => format!("it can never trip, as no `{name}` meets it"),
                _ => format!("it can never trip, as no `{name}` meets all its tests; try `or`"),
            });
        }
    }
    Ok(())
}

fn can_all_hold(checks: &[&Check], field: &Field) -> bool {
    let meets_all = |value: Value| checks.iter().all(|it| it.holds_for(&value) == Some(true));
    match field.domain {
        Domain::Flag => true,
        Domain::Word([]) => can_share_a_name(checks),
        Domain::Word(words) => words.iter().any(|word| meets_all((*word).into())),
        // If any number meets them, then so does one at or beside a limit.
        Domain::Number(unit) => {
            let near = |limit: f64| match unit {
                Unit::Ns => [limit - 1.0, limit, limit + 1.0],
                _ => [limit.next_down(), limit, limit.next_up()],
            };
            let numbers = checks.iter().filter_map(|check| check.limit()).flat_map(near);
            let mut numbers = numbers.chain([field.least, field.most]);
            numbers.any(|it| (field.least..=field.most).contains(&it) && meets_all(it.into()))
        }
    }
}

/// Patterns with wildcards may overlap in ways that this does not see, and so are let through.
fn can_share_a_name(checks: &[&Check]) -> bool {
    let patterns = |is_wanted: bool| {
        checks.iter().filter_map(move |check| match check {
            Check::Name { pattern, wanted } | Check::Word { pattern, wanted } => {
                (*wanted == is_wanted).then_some(pattern.as_str())
            }
            _ => None,
        })
    };
    let is_possible = |wanted: &str| {
        !wanted.is_empty()
            && !patterns(false).any(|unwanted| !unwanted.contains('?') && fits(unwanted, wanted))
            && (wanted.contains(['*', '?']) || patterns(true).all(|it| may_fit(it, wanted)))
    };
    patterns(true).all(is_possible) && !patterns(false).any(|pattern| pattern == "*")
}

/// `locks[7]` is also called by its class, `locks[]`.
fn may_fit(pattern: &str, name: &str) -> bool {
    fits(pattern, name) || (pattern.contains('[') && name.contains('['))
}
