//! From lines to findings: the lines of one array, type or code site have one cause and one fix.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::advice;
use super::labels::without_indices;
use super::report::{CostlySite, Finding, Line, Offset, Report, Role, Verdict, sorted_set};
use crate::schema::Site;

/// A finding is minor if it costs less than this share of the CPU time, and this share of a core.
/// Without the second, a wide target would hide one that halves the speed of a small process.
const MINOR_SHARE: f64 = 0.01;
const MINOR_CORES: f64 = 0.1;
const MOST_FIELDS_IN_A_NAME: usize = 3;
const MOST_SITES: usize = 12;

/// What makes lines one finding.
#[derive(PartialEq, Eq, Hash)]
enum Trait<'a> {
    Field(String),
    Code { mapping: Option<&'a str>, function: &'a str, source: Option<&'a str> },
}

impl Report {
    /// Works out the findings, and gives each line its fix.
    pub fn conclude(&mut self) {
        self.findings = self.grouped();
        self.findings.sort_by_key(|finding| Reverse(finding.cost_ns));
        for finding in &self.findings {
            for line in &finding.lines {
                let line = &mut self.lines[*line];
                line.minor = finding.minor;
                line.fix =
                    if line.minor { String::new() } else { advice::fix(line, self.line_size) };
            }
        }
    }

    /// In the order of their first lines.
    pub fn grouped(&self) -> Vec<Finding> {
        // A forest in which each line points to an earlier one of its group, or to itself.
        let mut parents: Vec<usize> = (0..self.lines.len()).collect();
        let root = |parents: &[usize], mut at: usize| {
            while parents[at] != at {
                at = parents[at];
            }
            at
        };
        let mut first_with = HashMap::new();
        for (index, line) in self.lines.iter().enumerate() {
            for common in traits(line) {
                let first = first_with.entry(common).or_insert(index);
                let [a, b] = [*first, index].map(|at| root(&parents, at));
                *first = a.min(b);
                (parents[a.max(b)], parents[index]) = (*first, *first);
            }
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        (0..parents.len()).for_each(|at| groups.entry(root(&parents, at)).or_default().push(at));
        groups.into_values().map(|indices| self.finding(indices)).collect()
    }

    fn finding(&self, indices: Vec<usize>) -> Finding {
        let lines: Vec<&Line> = indices.iter().map(|at| &self.lines[*at]).collect();
        let total =
            |of: &dyn Fn(&Line) -> u64| lines.iter().map(|it| of(it)).fold(0, u64::saturating_add);
        let unlisted = |line: &Line| line.unlisted.unwrap_or_default();
        let cost_ns = lines.iter().all(|line| line.cost_ns.is_some()).then(|| {
            total(&|line| line.cost_ns.unwrap_or(0).saturating_add(unlisted(line).cost_ns))
        });
        let minor = cost_ns.zip(self.sampled_ns).is_some_and(|(cost, all)| {
            let least =
                (MINOR_SHARE * all as f64).min(MINOR_CORES * self.header.duration_ns as f64);
            (cost as f64) < least
        });
        let typical = typical(&lines);
        let samples = total(&|line| line.samples.saturating_add(unlisted(line).samples));
        let line_count = total(&|line| unlisted(line).lines.saturating_add(1));
        let sites = sites(&lines, samples, cost_ns);
        let threads = || lines.iter().flat_map(|line| line.threads());
        Finding {
            name: name(&lines, typical, line_count)
                .unwrap_or_else(|| name_by_code(typical, &sites, samples)),
            verdict: typical.verdict,
            cost_ns,
            spin_ns: total(&|line| line.spin_ns),
            minor,
            is_lock: typical.role() > Some(Role::Polled),
            fix: if minor { String::new() } else { advice::fix(typical, self.line_size) },
            samples,
            line_count,
            transfers: lines
                .iter()
                .filter_map(|line| line.transfers)
                .reduce(|all, it| all.plus(&it)),
            addresses: lines.iter().map(|line| line.address).collect(),
            pids: sorted_set(threads().map(|thread| thread.pid)),
            tids: sorted_set(threads().map(|thread| thread.tid)),
            sites,
            lines: indices,
        }
    }
}

/// The worst line among those with the verdict that has the most samples. There is at least one.
pub fn typical<'a>(lines: &[&'a Line]) -> &'a Line {
    let mut weights = BTreeMap::<Option<Verdict>, u64>::new();
    for line in lines {
        let weight = weights.entry(line.verdict).or_default();
        *weight = weight.saturating_add(line.samples).saturating_add(1);
    }
    let rank = |line: &&&Line| {
        let moves = line.transfers.map(|it| it.all());
        (line.verdict.map(|_| weights[&line.verdict]), line.cost_ns, moves, Reverse(line.address))
    };
    lines.iter().max_by_key(rank).expect("a finding has a line")
}

fn in_conflict(line: &Line) -> impl Iterator<Item = &Offset> {
    let ranges: BTreeSet<_> = line.conflicts.iter().flat_map(|it| it.between).collect();
    line.offsets.iter().filter(move |row| ranges.is_empty() || ranges.contains(&row.bytes()))
}

/// Without the index, or the offset in a variable of unknown type.
fn field(row: &Offset) -> Option<String> {
    Some(without_indices(row.name.as_deref()?.split("+0x").next()?))
}

/// Its fields, or else its busiest code. A library's code works for all, so its caller counts.
fn traits(line: &Line) -> Vec<Trait<'_>> {
    let fields: Vec<_> = in_conflict(line).filter_map(field).map(Trait::Field).collect();
    let most = in_conflict(line).map(|row| row.usage.accesses()).max().unwrap_or(0);
    let is_unnamed = fields.is_empty();
    let busy = in_conflict(line).filter(|row| is_unnamed && row.usage.accesses() >= most / 2);
    let code = busy.filter_map(|row| {
        let site = row.callers.first().map_or(&row.site, |caller| &caller.site);
        let (mapping, source) = (line.mapping.as_deref(), site.source.as_deref());
        Some(Trait::Code { mapping, function: site.function.as_deref()?, source })
    });
    code.chain(fields).collect()
}

/// `heap in read_loop`, after the functions that have a good part of its samples.
fn name_by_code(typical: &Line, sites: &[CostlySite], samples: u64) -> String {
    let mut functions = BTreeMap::<&str, u64>::new();
    for it in sites.iter().filter(|it| it.site.dso.is_some()) {
        let total = functions.entry(it.site.function.as_deref().unwrap_or_default()).or_default();
        *total = total.saturating_add(it.samples);
    }
    functions.retain(|_, total| *total > samples / 5);
    match Vec::from_iter(functions.into_keys()).join(", ") {
        none if none.is_empty() => typical.name.clone(),
        functions => format!("{} in {functions}", typical.name),
    }
}

/// Its variables, or the fields of an array or a type. `None` if nothing in it has a name.
fn name(lines: &[&Line], typical: &Line, line_count: u64) -> Option<String> {
    let fields = lines.iter().flat_map(|line| in_conflict(line)).filter_map(field);
    let mut fields = Vec::from_iter(fields.collect::<BTreeSet<_>>());
    let is_one_of_many = line_count > 1 || in_conflict(typical).any(|row| row.element.is_some());
    if fields.is_empty() || !is_one_of_many {
        return typical.offsets.iter().any(|row| row.name.is_some()).then(|| typical.name.clone());
    }
    if fields.len() > MOST_FIELDS_IN_A_NAME {
        fields.truncate(MOST_FIELDS_IN_A_NAME);
        fields.push("..".into());
    }
    Some(fields.join(", "))
}

/// Each row's samples are shared among its callers. The totals are shared as the samples are.
fn sites(lines: &[&Line], samples: u64, cost_ns: Option<u64>) -> Vec<CostlySite> {
    let rows = || lines.iter().flat_map(|line| &line.offsets);
    // Few samples have a stack, so a library's row without one borrows those of its function.
    let with_stacks = rows().filter(|row| !row.callers.is_empty());
    let lenders: HashMap<_, _> = with_stacks.rev().map(|row| (&row.site.function, row)).collect();
    let mut weights = BTreeMap::<Site, f64>::new();
    for row in rows() {
        let borrows = row.callers.is_empty() && (row.site.source.is_none() || row.role.is_some());
        let callers = &lenders.get(&row.site.function).filter(|_| borrows).unwrap_or(&row).callers;
        let mut add = |site: &Site, share: f64| {
            let site = Site { comm: None, ..site.clone() };
            *weights.entry(site).or_default() += share * row.usage.samples as f64;
        };
        let stacks: f64 = callers.iter().map(|caller| caller.count as f64).sum();
        callers.iter().for_each(|it| add(&it.site, it.count as f64 / stacks.max(1.0)));
        if callers.is_empty() {
            add(&row.site, 1.0);
        }
    }
    let all = weights.values().sum::<f64>().max(1.0);
    // One line of the program has one entry, with its commonest stack.
    let mut sites: Vec<(Site, f64)> = Vec::new();
    let mut weights = Vec::from_iter(weights);
    weights.sort_by(|(a, ours), (b, theirs)| {
        theirs.total_cmp(ours).then(b.stack.len().cmp(&a.stack.len()))
    });
    for (site, weight) in weights {
        let is_same =
            |known: &Site| (&known.function, &known.source) == (&site.function, &site.source);
        match sites.iter().position(|(known, _)| is_same(known)) {
            Some(at) => sites[at].1 += weight,
            None if sites.len() < MOST_SITES => sites.push((site, weight)),
            None => {}
        }
    }
    sites.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let part = |whole: u64, weight: f64| (whole as f64 * weight / all).round() as u64;
    let costly = |(site, weight)| CostlySite {
        site,
        samples: part(samples, weight),
        cost_ns: cost_ns.map(|cost| part(cost, weight)),
    };
    sites.into_iter().map(costly).collect()
}
