//! Sharing that is spread over so many lines that only some of them can be proven to move.
//!
//! The lines that an instruction uses in one variable or mapping are a population. Those that were
//! watched, or often sampled, tell what share of the others is contended too.

use rustc_hash::FxHashMap;

use super::cost::{self, Cost};
use super::naming::Namer;
use super::report::{Line, Unlisted};
use crate::process::{Code, SpaceId};
use crate::sources::memory::accumulator::{Cell, Cells};
use crate::sources::memory::overlap::History;
use crate::sources::memory::software::Timing;

/// A line with this many samples would have shown a second thread if it had one.
const TELLING_SAMPLES: u64 = 4;

#[derive(Default)]
pub struct Populations(FxHashMap<(Code, SpaceId), Vec<Population>>);

#[derive(Default)]
struct Population {
    /// The variable, or else the mapping.
    home: String,
    /// The first of its listed lines, which gets the estimate.
    listed: usize,
    listed_cost: Cost,
    contended_lines: u64,
    quiet_lines: u64,
    /// Of the lines that are not listed: those that seem contended, and those of unknown kind.
    contended: Totals,
    unknown: Totals,
}

#[derive(Default)]
struct Totals {
    lines: f64,
    samples: f64,
    stall_ns: f64,
}

impl Populations {
    pub fn add_listed(&mut self, index: usize, cells: &Cells, cost: Cost, namer: &Namer) {
        let home = namer.home(&cells[0].1.data);
        for cell in each_instruction(cells) {
            let known = self.0.entry((cell.code, cell.data.space)).or_default();
            let at = known.iter().position(|it| it.home == home).unwrap_or_else(|| {
                known.push(Population { home: home.clone(), listed: index, ..Default::default() });
                known.len() - 1
            });
            known[at].contended_lines += 1;
            known[at].listed_cost.ns += cost.ns - cost.spin_ns;
            known[at].listed_cost.unbounded_ns += cost.unbounded_ns - cost.spin_ns;
        }
    }

    /// Call it after all listed lines have been added.
    pub fn add_other(&mut self, cells: &Cells, history: &History, timing: &Timing, namer: &Namer) {
        let members = Vec::from_iter(
            each_instruction(cells).filter(|it| self.0.contains_key(&(it.code, it.data.space))),
        );
        if members.is_empty() {
            return;
        }
        let is_shared = cells.iter().any(|(id, _)| id.tid != cells[0].0.tid)
            && cells.iter().any(|(_, cell)| cell.writes > 0);
        let samples: u64 = cells.iter().map(|(_, cell)| cell.samples).sum();
        let is_known = history.times_watched > 0 || samples >= TELLING_SAMPLES;
        let is_contended = history.bounces > 0 || is_shared && history.times_watched < 2;
        let home = namer.home(&cells[0].1.data);
        for member in &members {
            let known = self.0.get_mut(&(member.code, member.data.space)).into_iter().flatten();
            for population in known.filter(|it| it.home == home) {
                population.contended_lines += u64::from(is_known && is_contended);
                population.quiet_lines += u64::from(is_known && !is_contended);
                let totals = match (is_known, is_contended) {
                    (true, true) => &mut population.contended,
                    (true, false) => continue,
                    (false, _) => &mut population.unknown,
                };
                totals.lines += 1.0 / members.len() as f64;
                for (id, cell) in cells.iter().filter(|(_, cell)| cell.code == member.code) {
                    totals.samples += cell.samples as f64;
                    totals.stall_ns += cost::stall_ns(id, cell, timing);
                }
            }
        }
    }

    pub fn estimate(self, lines: &mut [Line]) {
        for it in self.0.into_values().flatten() {
            // One contended line says nothing of the others.
            let share =
                (it.contended_lines - 1) as f64 / (it.contended_lines + it.quiet_lines) as f64;
            let total = |of: fn(&Totals) -> f64| of(&it.contended) + share * of(&it.unknown);
            let bounded = it.listed_cost.ns / it.listed_cost.unbounded_ns;
            let bounded = if bounded.is_nan() { 1.0 } else { bounded };
            let more = Unlisted {
                lines: total(|it| it.lines).round() as u64,
                samples: total(|it| it.samples).round() as u64,
                cost_ns: (bounded * total(|it| it.stall_ns)) as u64,
            };
            if more.samples > 0 {
                lines[it.listed].unlisted.get_or_insert_default().add(more);
            }
        }
    }
}

/// One cell for each instruction that used a line.
fn each_instruction(cells: &Cells) -> impl Iterator<Item = &Cell> {
    let mut cells: Vec<&Cell> = cells.iter().map(|(_, cell)| &**cell).collect();
    cells.sort_by_key(|cell| (cell.code, cell.data.space));
    cells.dedup_by_key(|cell| (cell.code, cell.data.space));
    cells.into_iter()
}
