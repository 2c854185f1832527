//! The rows of the locks that tasks were seen to wait for.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::reports::lock::analyse::fold::fold;
use crate::reports::lock::report::*;
use crate::reports::lock::{Options, name};
use crate::schema::Address;
use crate::sources::tasks::sampler::Sampled;
use crate::symbols::Symbols;

pub fn add_rows(
    rows: &mut Vec<Lock>,
    sampled: &[Sampled],
    options: &Options,
    symbols: &mut Symbols,
) {
    let mut parts = Vec::from_iter(sampled.iter().flat_map(|it| parts_in(it, options, symbols)));
    if !parts.is_empty() {
        parts.extend(parts_of(std::mem::take(rows)));
        *rows = group(fold(parts, options.most_parts), Grouping::Class);
    }
}

fn parts_in(sampled: &Sampled, options: &Options, symbols: &mut Symbols) -> Vec<Lock> {
    let pid = sampled.runtime.pid;
    let (mut places, mut names) = (FxHashMap::default(), FxHashMap::default());
    // With the fraction of a wait that the last count dropped.
    let mut parts = BTreeMap::<_, (Lock, f32)>::new();
    for span in &sampled.tracked.spans {
        let Some(awaited) = &span.wait else { continue };
        let next_place = places.len();
        let (place, kind, site) =
            &*places.entry((awaited.stack.clone(), awaited.kind)).or_insert_with(|| {
                let (mut frames, kind) = awaited.interpret(sampled.interpreter, symbols);
                let own = frames.iter().position(|named| !named.is_runtime && !named.is_library);
                frames[..own.unwrap_or(0)].iter_mut().for_each(|named| named.is_runtime = true);
                (next_place, kind, name::site(&frames, None))
            });
        let ns = span.time.end.saturating_sub(span.time.start);
        let is_listed = !kind.is_probed && u128::from(ns) >= options.min_wait.as_nanos();
        let Some(lock_type) = kind.lock_type.filter(|_| is_listed) else { continue };
        let (queue, object) = (awaited.queue(pid, *kind), awaited.object(*kind));
        let (part, owed) = parts.entry((queue, *place)).or_insert_with(|| {
            let name =
                names.entry(queue).or_insert_with(|| awaited.lock_name(*kind, site, symbols));
            let part = Lock {
                name: name.clone(),
                scope: Scope::User,
                kind: Kind::from(lock_type.name()),
                address: object.map(|data| Address(data.address)),
                pid: Some(pid),
                figures: Figures { estimated: true, ..Figures::default() },
                waiters: vec![Blame { site: site.clone(), estimated: true, ..Blame::default() }],
                ..Lock::default()
            };
            (part, 0.5)
        });
        *owed += span.weight;
        let count = *owed as u64;
        *owed = owed.fract();
        if span.is_open {
            part.figures.open.count += count;
            part.figures.open.wait_ns += count * ns;
        } else {
            part.figures.add_waits(ns, count);
            part.waiters[0].contended += count;
        }
        part.waiters[0].wait_ns.total += count * ns;
    }
    parts.values_mut().for_each(|(part, _)| part.figures.settle());
    parts.into_values().map(|(part, _)| part).collect()
}
