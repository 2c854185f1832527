//! Tells which waits of user space's are for the same lock or class of locks, and names each.
//!
//! A lock is known by the first of these that it has: its runtime's name for it, the global
//! variable that holds it, its type and field, or the code that takes it. `lock` and `why` both
//! ask here, so they agree.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::name;
use super::report::class_of;
use crate::process::{BinaryId, Data, Stack};
use crate::runtimes::native::sites::site_index;
use crate::runtimes::native::waits::{OwnerField, Use};
use crate::schema::Frame;
use crate::symbols::Symbols;
use crate::text::paths::file_name;

/// Tracing an address to its type is expensive, so only so many of a lock's stacks are tried.
const MOST_TRACED: usize = 8;
/// A lock without a name is called after a function that has this share of its waiting. It is far
/// from the halves and thirds that a few equal callers get, so that chance does not decide.
const NAMING_SHARE: f64 = 0.85;
/// Locks are one class if one line of code has this share of the waiting for each. A helper that
/// takes any lock now and then must not join them all.
const JOINING_SHARE: f64 = 0.2;

/// One lock, or another object that threads wait on.
pub struct Instance {
    /// Its memory. `None` where threads sleep elsewhere, or it has no address.
    pub data: Option<Data>,
    pub used_as: Use,
    pub sightings: Vec<Sighting>,
}

/// A stack that waited for an instance.
pub struct Sighting {
    pub stack: Stack,
    pub access: Access,
    /// What the runtime or the kernel called the lock then.
    pub name: Option<String>,
    pub waited_ns: u64,
}

/// How a stack's leaf leads to the lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It is in the futex system call.
    Futex,
    /// It reads or writes the lock's word, as a spin loop does.
    Instruction,
    /// It only held the lock.
    Unknown,
}

/// Equal for the locks of one class: the elements of an array, or a field of one type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// By a runtime's name, or by a type and its field.
    Named(String),
    /// By the variable's address at link time, and the way into it without indexes.
    Global(BinaryId, u64, String),
    /// By the index of one of its instances.
    Anonymous(usize),
}

#[derive(Clone)]
pub struct Identity {
    pub class: Class,
    /// The instance's own, such as `buckets[17].lock`.
    pub name: String,
}

/// The program's frames from the one that takes a lock outwards, and how long they waited.
struct Taker<'a> {
    frames: Vec<Frame>,
    sighting: &'a Sighting,
}

/// The identity of each instance, in order.
pub fn identify(instances: &[Instance], symbols: &mut Symbols) -> Vec<Identity> {
    let mut identities = Vec::from_iter(instances.iter().map(|it| by_own_name(it, symbols)));
    let takers = Vec::from_iter(instances.iter().map(|it| takers_of(it, symbols)));
    let sites_of = |index: usize| {
        let type_name = instances[index].used_as.class.family();
        main_sites(&takers[index]).into_iter().map(move |site| (site, type_name))
    };

    let leaders = leaders(instances, &takers);
    let (mut classes, mut first_at) = (Partition::new(instances.len()), FxHashMap::default());
    let is_anonymous = |index: &usize| identities[*index].is_none() && leaders[*index].is_none();
    for index in (0..instances.len()).filter(is_anonymous) {
        sites_of(index)
            .for_each(|site| classes.join(index, *first_at.entry(site).or_insert(index)));
    }
    for (index, leader) in leaders.into_iter().enumerate() {
        if let Some(leader) = leader.filter(|_| identities[index].is_none()) {
            identities[index] = identities[leader].clone();
            classes.join(index, leader);
        }
    }

    let mut members = FxHashMap::<usize, Vec<&Taker>>::default();
    for index in (0..instances.len()).filter(|index| identities[*index].is_none()) {
        members.entry(classes.root(index)).or_default().extend(&takers[index]);
    }
    let name = |(root, takers): (usize, Vec<&Taker>)| {
        (root, after_callers(&takers, instances[root].used_as.class.family()))
    };
    let names = FxHashMap::from_iter(members.into_iter().map(name));
    let complete = |(index, identity): (usize, Option<Identity>)| {
        identity.unwrap_or_else(|| {
            let root = classes.root(index);
            Identity { class: Class::Anonymous(root), name: names[&root].clone() }
        })
    };
    identities.into_iter().enumerate().map(complete).collect()
}

/// For each wait for a Java lock that is known only by the thread's own futex: the lock that was
/// waited for longest on the same line.
fn leaders(instances: &[Instance], takers: &[Vec<Taker>]) -> Vec<Option<usize>> {
    let is_javas = |index: &usize| instances[*index].used_as.owner == OwnerField::Runtime;
    let is_own_futex = |index: &usize| instances[*index].used_as.is_parker;
    let mut longest = FxHashMap::<&Frame, (u64, usize)>::default();
    for index in (0..instances.len()).filter(|index| is_javas(index) && !is_own_futex(index)) {
        for (site, taker) in takers[index].iter().filter_map(|it| Some((it.frames.first()?, it))) {
            let known = longest.entry(site).or_insert((0, index));
            *known = (taker.sighting.waited_ns, index).max(*known);
        }
    }
    let leader = |index: usize| {
        let sites =
            (is_javas(&index) && is_own_futex(&index)).then(|| main_sites(&takers[index]))?;
        sites.into_iter().filter_map(|site| longest.get(site)).max().map(|(_, leader)| *leader)
    };
    (0..instances.len()).map(leader).collect()
}

fn by_own_name(instance: &Instance, symbols: &mut Symbols) -> Option<Identity> {
    let named = |name: String| Identity { class: Class::Named(class_of(&name)), name };
    let mut sightings = Vec::from_iter(&instance.sightings);
    sightings.sort_by_key(|sighting| Reverse(sighting.waited_ns));
    let given = sightings.iter().filter_map(|it| Some((it.name.as_deref()?, it.waited_ns)));
    let is_runtimes = instance.used_as.owner == OwnerField::Runtime;
    let given = given.filter(|(name, _)| !is_runtimes || !name::is_after_function(name));
    if let Some(name) = usual(given).or(instance.used_as.name) {
        return Some(named(name.into()));
    }
    if let Some(data) = &instance.data
        && let Some(((binary, address), mut variable)) = data.global.zip(symbols.variable(data))
    {
        let start = address - variable.offset;
        // glibc's has two futexes side by side, and in a bare symbol no type ties them together.
        if instance.used_as.class.family() == "condvar" && variable.steps.len() == 1 {
            variable.offset = variable.offset.saturating_sub(address % 8);
        }
        let name = name::after_variable(&variable);
        let class = Class::Global(binary, start, class_of(&name));
        return Some(Identity { class, name });
    }
    let typed = sightings.iter().take(MOST_TRACED).filter_map(|it| {
        let name = match it.access {
            Access::Futex => name::after_type(&it.stack, instance.used_as.is_parker, symbols),
            Access::Instruction => symbols.accessed_object(&it.stack).map(|it| it.name()),
            Access::Unknown => None,
        };
        Some((name?, it.waited_ns))
    });
    let typed = Vec::from_iter(typed);
    usual(typed.iter().map(|(name, ns)| (name.as_str(), *ns))).map(|name| named(name.into()))
}

/// Of the names under which one lock was reached, the first in the alphabet that is not rare.
fn usual<'a>(names: impl Iterator<Item = (&'a str, u64)>) -> Option<&'a str> {
    let mut totals = BTreeMap::<&str, u64>::new();
    names.for_each(|(name, ns)| *totals.entry(name).or_default() += ns);
    let most = *totals.values().max()?;
    totals.into_iter().find(|(_, ns)| *ns >= most / 8).map(|(name, _)| name)
}

fn takers_of<'a>(instance: &'a Instance, symbols: &mut Symbols) -> Vec<Taker<'a>> {
    let taker = |sighting: &'a Sighting| {
        let mut frames = symbols.stack_frames(&sighting.stack);
        frames.retain(|named| named.frame.dso.as_deref() != Some("[kernel]"));
        let own = frames.split_off(site_index(&frames)).into_iter().enumerate();
        let own = own.filter(|(depth, named)| *depth == 0 || !named.is_runtime);
        Taker { frames: own.map(|(_, named)| named.frame).collect(), sighting }
    };
    instance.sightings.iter().map(taker).collect()
}

fn weight(taker: &Taker) -> f64 {
    taker.sighting.waited_ns.max(1) as f64
}

/// The lines at which much of the waiting for one instance is, and always the worst.
fn main_sites<'a>(takers: &'a [Taker]) -> Vec<&'a Frame> {
    let mut sites = FxHashMap::<&Frame, f64>::default();
    for (site, taker) in takers.iter().filter_map(|it| Some((it.frames.first()?, it))) {
        *sites.entry(site).or_default() += weight(taker);
    }
    let most = sites.values().copied().fold(0.0, f64::max);
    let least = most.min(JOINING_SHARE * sites.values().sum::<f64>());
    sites.into_iter().filter(|(_, ns)| *ns >= least).map(|(site, _)| site).collect()
}

/// After the function that takes a lock. Of several, none is more the lock's than another, so it
/// is after the innermost function that calls them, or else after their binary.
fn after_callers(takers: &[&Taker], type_name: &str) -> String {
    let least = NAMING_SHARE * takers.iter().map(|it| weight(it)).sum::<f64>();
    let covering = |deepest: usize| {
        let mut totals = BTreeMap::<&str, (f64, f64)>::new();
        for taker in takers {
            for (depth, frame) in taker.frames.iter().enumerate().take(deepest) {
                if taker.frames[..depth].iter().all(|inner| inner.function != frame.function) {
                    let (ns, depths) = totals.entry(&frame.function).or_default();
                    (*ns, *depths) = (*ns + weight(taker), *depths + weight(taker) * depth as f64);
                }
            }
        }
        let common = totals.into_iter().filter(|(_, (ns, _))| *ns >= least);
        let common = common.map(|(function, (ns, depths))| (function, depths / ns));
        common.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(function, _)| function)
    };
    if let Some(function) = covering(1) {
        let is_there = |it: &&&Taker| it.frames.first().is_some_and(|it| it.function == function);
        let given = takers.iter().filter(is_there).filter_map(|it| it.sighting.name.as_deref());
        return given.min().map_or_else(|| format!("{function}()"), String::from);
    }
    let binaries = takers.iter().filter_map(|it| {
        Some((file_name(it.frames.first()?.dso.as_deref()?), it.sighting.waited_ns))
    });
    match (covering(usize::MAX), usual(binaries)) {
        (Some(function), _) => format!("under {function}()"),
        (None, Some(binary)) => format!("({type_name} in {binary})"),
        (None, None) => name::after_function(None, type_name),
    }
}

/// Disjoint sets of indexes.
struct Partition(Vec<usize>);

impl Partition {
    fn new(length: usize) -> Self {
        Self((0..length).collect())
    }

    fn root(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    fn join(&mut self, one: usize, other: usize) {
        let (one, other) = (self.root(one), self.root(other));
        self.0[one] = other;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each stack is its functions, innermost first, and how long it waited.
    fn name(stacks: &[(String, u64)]) -> String {
        let sighting = |(_, waited_ns): &(String, u64)| Sighting {
            stack: Stack::default(),
            access: Access::Futex,
            name: None,
            waited_ns: *waited_ns,
        };
        let sightings = Vec::from_iter(stacks.iter().map(sighting));
        let frame = |function: &str| Frame {
            function: function.into(),
            source: None,
            dso: Some("/bin/shop".into()),
        };
        let takers = stacks.iter().zip(&sightings).map(|((stack, _), sighting)| Taker {
            frames: stack.split(' ').map(frame).collect(),
            sighting,
        });
        after_callers(&Vec::from_iter(&Vec::from_iter(takers)), "mutex")
    }

    #[test]
    fn a_rare_caller_does_not_change_a_name() {
        let stack = |functions: &str, ns| (functions.to_owned(), ns);
        assert_eq!(name(&[stack("put work", 100), stack("report main", 3)]), "put()");
        assert_eq!(name(&[stack("put work", 100), stack("get work", 60)]), "under work()");
        assert_eq!(name(&[stack("put writer", 100), stack("get reader", 60)]), "(mutex in shop)");
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn any_few_of_many_callers_give_one_name(
            sampled in prop::collection::btree_map(0..40, 50..100u64, 2..40),
        ) {
            let stack = |(caller, ns)| (format!("op_{caller} work main"), ns);
            prop_assert_eq!(name(&Vec::from_iter(sampled.into_iter().map(stack))), "under work()");
        }
    }
}
