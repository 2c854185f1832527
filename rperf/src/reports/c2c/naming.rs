//! Gives a contended line its variables, functions, callers and threads.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::labels::{distinct, without_indices};
use super::report::{self, Caller, Element, Engine, Line, Node, Offset, Role, Thread, Usage};
use crate::decode::spin;
use crate::process::{Code, Data, NamedFrame};
use crate::runtimes::native::sites::is_locking_library;
use crate::runtimes::native::words::Words;
use crate::schema::{Address, Site};
use crate::sources::memory::access::Bytes;
use crate::sources::memory::accumulator::{Cell, CellId, Cells};
use crate::symbols::{Step, Symbols, Variable};

const MOST_VARIABLES_IN_A_NAME: usize = 3;
const MOST_FRAMES: usize = 32;
/// For locks without a name. The unused end of glibc's mutex is wider than this.
const WIDEST_GAP_IN_A_MUTEX: usize = 16;
const RWLOCK_BYTES: usize = 56;
const LOCK_WORDS: [(&[&str], Role); 3] = [
    (&["spin", "spinlock"], Role::Spinlock),
    (&["rwlock", "rw lock", "shared mutex", "lock shared"], Role::ReadWriteLock),
    (&["mutex", "mtx", "lock", "unlock", "cond", "condvar", "cnd", "sem"], Role::Lock),
];

pub struct Namer<'a> {
    symbols: &'a mut Symbols,
    engine: Engine,
    line_size: u32,
    node_of: FxHashMap<u32, u32>,
    sites: FxHashMap<Code, (Site, Option<Role>)>,
}

/// Bytes that the runtime library used, as far as they belong to one object.
struct Span {
    bytes: std::ops::Range<usize>,
    name: Option<String>,
    role: Option<Role>,
}

impl Span {
    fn reaches(&self, next: &Self) -> bool {
        match (&self.name, &next.name, self.role) {
            (Some(ours), Some(theirs), _) => ours == theirs,
            (.., Some(Role::ReadWriteLock)) => next.bytes.end <= self.bytes.start + RWLOCK_BYTES,
            _ => next.bytes.start <= self.bytes.end + WIDEST_GAP_IN_A_MUTEX,
        }
    }
}

impl<'a> Namer<'a> {
    pub fn new(symbols: &'a mut Symbols, engine: Engine, line_size: u32, nodes: &[Node]) -> Self {
        let node_of = nodes.iter().flat_map(|node| node.cpus.iter().map(|cpu| (*cpu, node.id)));
        Self { symbols, engine, line_size, node_of: node_of.collect(), sites: FxHashMap::default() }
    }

    /// All of a line but its verdict and its cost. There is at least one cell. Each of `locks`
    /// becomes one row.
    pub fn line(&mut self, cells: &mut Cells, locks: &[Bytes]) -> Line {
        let mut variables = Vec::new();
        let (mut offsets, mut in_locks) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for cells in cells
            .chunk_by_mut(|(a, _), (b, _)| (a.offset, a.size, a.ip) == (b.offset, b.size, b.ip))
        {
            let variable = self.variable(cells);
            variables.extend(variable.iter().map(|it| it.steps[0].path.clone()));
            let offset = self.offset(cells, variable);
            match locks.iter().find(|lock| lock.overlaps(offset.bytes())) {
                Some(lock) => in_locks.entry(*lock).or_default().push(offset),
                None => offsets.push(offset),
            }
        }
        offsets.extend(in_locks.into_iter().filter_map(|(lock, rows)| one_row(lock, rows)));
        let busiest = cells.iter().map(|(_, cell)| cell).max_by_key(|cell| cell.accesses());
        let busiest = busiest.unwrap_or(&cells[0].1);
        let start = |address: u64| Address(address & !u64::from(self.line_size - 1));
        let mapping = busiest.data.region.to_string();
        let transfers = offsets.iter().filter_map(|offset| offset.usage.transfers);
        Line {
            address: start(busiest.data.address),
            physical_address: busiest.physical.map(start),
            name: line_name(distinct(variables.into_iter())).unwrap_or_else(|| mapping.clone()),
            mapping: Some(mapping),
            samples: offsets.iter().map(|offset| offset.usage.samples).sum(),
            transfers: transfers.reduce(|all, part| all.plus(&part)),
            offsets,
            ..Line::default()
        }
    }

    /// The bytes of each mutex, condition variable and the like that the runtime library used.
    pub fn locks(&mut self, cells: &Cells) -> Vec<Bytes> {
        let mut spans: Vec<Span> = Vec::new();
        for (id, cell) in cells {
            if !self.is_runtime(cell.code) {
                continue;
            }
            let typed = self.symbols.variable(&cell.data).filter(|variable| variable.is_exact);
            let role = self.site(cell.code).1.filter(|role| *role != Role::Spinlock);
            let next = Span { bytes: id.bytes().range(), name: typed.map(|it| it.name()), role };
            match spans.last_mut().filter(|span| span.reaches(&next)) {
                Some(span) => {
                    span.bytes.end = span.bytes.end.max(next.bytes.end);
                    span.role = span.role.max(role);
                }
                None => spans.push(next),
            }
        }
        let locks = spans.into_iter().filter(|span| span.role.is_some()).map(|span| span.bytes);
        locks.map(|it| Bytes::new(it.start as u8, u8::try_from(it.len()).ok())).collect()
    }

    /// Whether `code` is in a function of the runtime library, and not just inlined from one.
    pub fn is_runtime(&mut self, code: Code) -> bool {
        self.symbols.frames(code).iter().all(|named| named.is_runtime)
    }

    /// The global variable that holds a byte, or else its mapping.
    pub fn home(&self, data: &Data) -> String {
        let variable = self.symbols.variable(data);
        variable.map_or_else(|| data.region.to_string(), |mut it| it.steps.swap_remove(0).path)
    }

    /// A global by its address, and anything else by the type that the instruction works on.
    fn variable(&self, cells: &Cells) -> Option<Variable> {
        let first = &cells[0].1;
        let stacks = cells.iter().flat_map(|(_, cell)| &cell.stacks);
        let callers = stacks.max_by_key(|(_, count)| *count).and_then(|(stack, _)| stack.get(1..));
        let stack = [&[first.code], callers.unwrap_or_default()].concat();
        self.symbols.variable(&first.data).or_else(|| self.symbols.accessed_object(&stack))
    }

    /// In the runtime library, the function that was called says more than what was inlined into it.
    fn site(&mut self, code: Code) -> &(Site, Option<Role>) {
        self.sites.entry(code).or_insert_with(|| {
            let named = self.symbols.frames(code);
            let index = named.iter().position(|it| !it.is_runtime).unwrap_or(named.len() - 1);
            (site_at(&named, index), lock_role(&named))
        })
    }

    /// The row of one instruction's cells at one offset.
    fn offset(&mut self, cells: &mut Cells, variable: Option<Variable>) -> Offset {
        let (id, code) = (cells[0].0, cells[0].1.code);
        let (site, mut role) = self.site(code).clone();
        let mut callers = Vec::new();
        for (stack, count) in cells.iter().flat_map(|(_, cell)| &cell.stacks) {
            let mut named = self.symbols.frames(code).to_vec();
            named.extend(self.symbols.stack_frames(stack.get(1..).unwrap_or_default()));
            named.truncate(MOST_FRAMES);
            role = role.max(lock_role(&named));
            callers.push(Caller { site: own_site(&named), count: (*count).into() });
        }
        let spins = cells.iter().filter_map(|(_, cell)| cell.spin).map(|spin| match spin {
            spin::Role::Acquire => Role::Spinlock,
            spin::Role::Barrier | spin::Role::Flag => Role::Polled,
        });
        let is_global = cells[0].1.data.global.is_some();
        let mut offset = Offset {
            offset: id.offset,
            size: id.size,
            name: variable.as_ref().map(|variable| field(variable, id.size)),
            element: variable.and_then(|variable| element(&variable, id.offset, is_global)),
            role: role.or(spins.max()),
            code_address: Some(Address(id.ip)),
            site,
            callers,
            ..Offset::default()
        };
        offset.threads = cells.iter_mut().map(|(id, cell)| self.thread(id, cell)).collect();
        offset.summarise();
        offset
    }

    fn thread(&mut self, id: &CellId, cell: &mut Cell) -> Thread {
        let is_hardware = self.engine == Engine::Hardware;
        let cpus = cell.cpus();
        let usage = Usage {
            samples: cell.samples,
            reads: cell.reads,
            writes: cell.writes,
            nodes: report::sorted_set(cpus.iter().filter_map(|cpu| self.node_of.get(cpu).copied())),
            cpus,
            transfers: is_hardware.then_some(cell.transfers),
            cycles: is_hardware.then(|| cell.take_cycles()),
        };
        Thread { pid: id.pid, tid: id.tid, comm: self.symbols.thread_name(id.tid), usage }
    }
}

/// The inside of a lock means nothing to its user. The row has the code that is busiest in it.
fn one_row(lock: Bytes, mut rows: Vec<Offset>) -> Option<Offset> {
    let named = rows.iter().find(|row| row.name.is_some()).or(rows.first())?;
    let (name, element) = (named.name.clone(), named.element.clone());
    rows.sort_by_key(|row| (row.usage.samples, row.usage.accesses()));
    let (offset, size) = (lock.offset, Some(lock.size));
    let mut whole = Offset { offset, size, name, element, ..rows.pop()? };
    rows.into_iter().for_each(|row| whole.absorb(row));
    whole.summarise();
    Some(whole)
}

/// The kind of lock that the library code at the leaf of a stack works on, by its names.
fn lock_role(stack: &[NamedFrame]) -> Option<Role> {
    let library = stack.iter().take_while(|named| is_locking_library(named));
    library.filter_map(|named| Words::of(&named.frame.function).look_up(&LOCK_WORDS)).max()
}

/// The nearest frame that has a source line and is not the runtime's. A library that the program
/// calls seldom has debug info.
fn own_site(stack: &[NamedFrame]) -> Site {
    let own = || (0..stack.len()).filter(|at| !is_locking_library(&stack[*at]));
    let index = own().find(|at| stack[*at].frame.source.is_some()).or(own().next());
    site_at(stack, index.unwrap_or(0))
}

fn site_at(stack: &[NamedFrame], index: usize) -> Site {
    Site::at(&Vec::from_iter(stack.iter().map(|named| named.frame.clone())), index, None)
}

/// A vector store may cover several fields, so it is named after what holds them all.
fn field(variable: &Variable, size: Option<u8>) -> String {
    let end = variable.offset + u64::from(size.unwrap_or(1));
    match variable.steps.iter().rfind(|step| end <= step.offset + step.size) {
        Some(step) if step != variable.leaf() => step.path.clone(),
        _ => variable.name(),
    }
}

/// The innermost element of an array, or else the whole of an object that is one of many.
fn element(variable: &Variable, offset_in_line: u8, is_global: bool) -> Option<Element> {
    let indexed = variable.steps.iter().rfind(|step| step.path.ends_with(']'));
    let of_step = |step: &Step| {
        let inside = i64::try_from(variable.offset.checked_sub(step.offset)?).ok()?;
        let (name, offset) = (without_indices(&step.path), i64::from(offset_in_line) - inside);
        Some(Element { name, offset, is_global, within: None })
    };
    let object = variable.steps.first().filter(|_| !is_global).and_then(of_step);
    match indexed {
        Some(step) => Some(Element { within: object.map(Box::new), ..of_step(step)? }),
        None => object,
    }
}

fn line_name(mut variables: Vec<String>) -> Option<String> {
    if variables.len() > MOST_VARIABLES_IN_A_NAME {
        variables.truncate(MOST_VARIABLES_IN_A_NAME);
        variables.push("..".into());
    }
    (!variables.is_empty()).then(|| variables.join(", "))
}
