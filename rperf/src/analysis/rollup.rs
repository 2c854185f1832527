//! Rolls weighted stacks up to the few functions that hold most of their weight.

use rustc_hash::FxHashMap;

use crate::schema::Site;
use crate::symbols::is_address;
use crate::trace::{Call, FunctionId, Origin, SiteId, Trace};

/// A part is named after the deepest function that has this share of what is left.
const MOST: f64 = 0.55;
/// Unless its callees that each have this share of it...
const LARGE_CALLEE: f64 = 0.2;
/// ...together have this much. Then it only calls them, and they tell more.
const NEARLY_ALL: f64 = 0.85;
const MOST_PARTS: usize = 12;

pub type Weighted = (SiteId, f64);

/// The sites that are under one function, and under none of an earlier part.
pub struct Part {
    /// `None` for stacks that have no frame, and for what is left after the last part.
    pub function: Option<FunctionId>,
    pub weight: f64,
    /// Heaviest first.
    pub sites: Vec<Weighted>,
}

/// Heaviest first.
pub fn parts(trace: &Trace, sites: impl IntoIterator<Item = Weighted>) -> Vec<Part> {
    let mut totals = FxHashMap::<SiteId, f64>::default();
    sites.into_iter().for_each(|(site, weight)| *totals.entry(site).or_default() += weight);
    let mut left = Vec::from_iter(totals.into_iter().filter(|(_, weight)| *weight > 0.0));
    left.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    let mut parts = Vec::new();
    while parts.len() < MOST_PARTS
        && let Some(function) =
            deepest(trace, &left, MOST * total(&left)).or_else(|| heaviest(trace, &left))
    {
        let whole = take(trace, &mut left, function);
        match callees(trace, &whole) {
            Some(callees) => parts.extend(callees),
            None => parts.push(whole),
        }
    }
    parts.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    parts.extend((!left.is_empty()).then(|| Part {
        function: None,
        weight: total(&left),
        sites: left,
    }));
    parts
}

/// The part's large callees and then the rest of it, if those are nearly all of it.
fn callees(trace: &Trace, whole: &Part) -> Option<Vec<Part>> {
    let (mut left, mut parts) = (whole.sites.clone(), Vec::new());
    while let Some(function) = deepest(trace, &left, LARGE_CALLEE * whole.weight)
        && Some(function) != whole.function
    {
        parts.push(take(trace, &mut left, function));
    }
    let rest = Part { function: whole.function, weight: total(&left), sites: left };
    (rest.weight <= (1.0 - NEARLY_ALL) * whole.weight).then(|| {
        parts.extend((rest.weight > 0.0).then_some(rest));
        parts
    })
}

fn total(sites: &[Weighted]) -> f64 {
    sites.iter().map(|(_, weight)| weight).sum()
}

fn take(trace: &Trace, left: &mut Vec<Weighted>, function: FunctionId) -> Part {
    let sites = Vec::from_iter(left.extract_if(.., |(site, _)| is_under(trace, *site, function)));
    Part { function: Some(function), weight: total(&sites), sites }
}

pub fn is_under(trace: &Trace, site: SiteId, function: FunctionId) -> bool {
    trace.sites[site].path.iter().any(|call| call.function == function)
}

/// The deepest function that is on stacks of at least this weight, and has a name if any such does.
pub fn deepest(trace: &Trace, sites: &[Weighted], least: f64) -> Option<FunctionId> {
    let enough = coverage(trace, sites).into_iter().filter(|(_, weight)| *weight >= least);
    enough.map(|it| it.0).min_by_key(|function| trace.origin(*function) == Origin::Unnamed)
}

fn heaviest(trace: &Trace, sites: &[Weighted]) -> Option<FunctionId> {
    let most = coverage(trace, sites).into_iter().map(|it| it.1).reduce(f64::max)?;
    deepest(trace, sites, NEARLY_ALL * most)
}

/// The weight of the stacks that each function is on, deepest function first.
pub fn coverage(trace: &Trace, sites: &[Weighted]) -> Vec<(FunctionId, f64)> {
    let mut totals = FxHashMap::<FunctionId, (f64, f64, SiteId)>::default();
    for (site, weight) in sites {
        for (depth, Call { function, .. }) in trace.sites[*site].path.iter().enumerate() {
            let (total, depths, last) = totals.entry(*function).or_insert((0.0, 0.0, SiteId::MAX));
            // A recursive function counts once.
            if std::mem::replace(last, *site) != *site {
                (*total, *depths) = (*total + weight, *depths + weight * depth as f64);
            }
        }
    }
    let mut functions = Vec::from_iter(totals);
    let mean_depth = |(_, (total, depths, _)): &(_, (f64, f64, _))| depths / total;
    functions.sort_by(|a, b| mean_depth(a).total_cmp(&mean_depth(b)).then(a.0.cmp(&b.0)));
    functions.into_iter().map(|(function, (total, ..))| (function, total)).collect()
}

impl Part {
    pub fn name<'a>(&self, trace: &'a Trace) -> Option<&'a str> {
        self.function.map(|function| trace.function_name(function))
    }

    /// One of its sites with its whole stack, shown at the part's function.
    pub fn site(&self, trace: &Trace, id: SiteId) -> Site {
        let mut site = trace.sites[id].site.clone();
        if let Some(name) = self.name(trace).filter(|name| site.function.as_deref() != Some(name))
            && let Some(depth) = site.stack.iter().position(|function| function == name)
        {
            site.function = Some(name.into());
            site.source = site.stack_sources.get(depth).cloned().flatten();
        }
        site
    }

    /// What these of its sites have in common: the stack from its function outwards, and that
    /// function's callee if most of them have the same.
    pub fn outline(&self, trace: &Trace, sites: &[Weighted]) -> Option<Site> {
        let own = self.function.map(|function| &trace.functions[function]);
        let depth = |site: &Site| site.stack.iter().position(|it| Some(it) == own);
        let callee_depth =
            |site: &Site| site.stack[..depth(site)?].iter().rposition(|it| !is_address(it));
        let callee = |id: SiteId| {
            callee_depth(&trace.sites[id].site).map(|at| &trace.sites[id].site.stack[at])
        };
        let mut callees = FxHashMap::<_, f64>::default();
        sites.iter().for_each(|(id, weight)| *callees.entry(callee(*id)).or_default() += weight);
        let least = MOST * total(sites);
        let usual = sites.iter().find(|(id, _)| callees[&callee(*id)] >= least);
        let mut site = self.site(trace, usual.or(sites.first())?.0);
        let start = usual.and_then(|_| callee_depth(&site)).or(depth(&site))?;
        site.stack.drain(..start);
        site.stack_sources.drain(..start.min(site.stack_sources.len()));
        Some(site)
    }
}
