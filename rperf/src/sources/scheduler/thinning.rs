//! Decides in which windows the schedule is recorded, and thins it when it grows too large.
//!
//! Time is divided into cells, each with its level of [`Windows`]. A cell's level only ever rises:
//! because the probes sent no more at that time, or to make room. The densest cells are thinned
//! first, so that the quiet phases of a run stay whole beside its storms.

use std::ops::{Range, RangeInclusive};

use rperf_common::scheduler::{NO_GRID, spans_grid};
use rperf_common::windows::{HIGHEST_LEVEL, TICK_SHIFT, Windows};

use crate::trace::schedule::Schedule;

/// An interval costs the probes and the reader about a microsecond together.
const INTERVALS_A_SECOND: f64 = 32_768.0;
/// Each window has a wait of every thread. So a target with many threads, on a machine with the
/// CPUs to spare, is allowed that rate for each so many of both.
const THREADS_FOR_AN_ALLOWANCE: usize = 256;
const CPUS_FOR_AN_ALLOWANCE: usize = 8;
const MOST_ALLOWANCES: usize = 4;
/// The rate is judged over at least this time, and two periods of the windows.
const JUDGED_OVER_NS: u64 = 40_000_000;
const MOST_INTERVALS: usize = 1 << 17;
/// Each window has a wait of every thread, so a program with many threads is given more room.
const INTERVALS_FOR_A_THREAD: usize = 512;
const MOST_INTERVALS_WITH_MANY_THREADS: usize = 1 << 19;
/// Cells are 67 ms long at first, and are joined in pairs when there are too many.
const FIRST_CELL_SHIFT: u32 = 26;
const MOST_CELLS: usize = 128;
/// Cells begin between two ticks, so that no window is in two of them.
const HALF_A_TICK: u64 = 1 << (TICK_SHIFT - 1);
/// About a millisecond.
const FINEST_GRID_SHIFT: u32 = TICK_SHIFT - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Every switch and wake-up while that is cheap, and else whole windows at intervals.
    #[default]
    Windows,
    /// Only what contains a point of a grid of a millisecond, and so every long run and wait.
    Grid,
}

#[derive(Clone)]
pub struct Thinning {
    detail: Detail,
    /// What the probes are to use now.
    level: u32,
    grid_shift: u32,
    /// The level before the last call of `advance`, which the probes may have used after it.
    previous_level: u32,
    advanced_to: u64,
    /// The intervals that have come since a time.
    counted: (usize, u64),
    allowances: usize,
    cell_shift: u32,
    first_cell: u64,
    levels: Vec<u32>,
}

impl Thinning {
    pub fn new(detail: Detail, now: u64) -> Self {
        let (level, grid_shift) = match detail {
            Detail::Windows => (0, NO_GRID),
            Detail::Grid => (HIGHEST_LEVEL, FINEST_GRID_SHIFT),
        };
        Self {
            detail,
            level,
            grid_shift,
            previous_level: level,
            advanced_to: now,
            counted: (0, now),
            allowances: 1,
            cell_shift: FIRST_CELL_SHIFT,
            first_cell: (now + HALF_A_TICK) >> FIRST_CELL_SHIFT,
            levels: vec![level],
        }
    }

    /// For the period that begins at `now`, in which the probes go on as they are.
    pub fn next_period(&self, now: u64) -> Self {
        let (level, previous_level) = (self.level, self.previous_level);
        Self { level, previous_level, ..Self::new(self.detail, now) }
    }

    pub fn allow_for(&mut self, threads: usize, cpus: usize) {
        let allowances =
            (threads.div_ceil(THREADS_FOR_AN_ALLOWANCE)).min(cpus / CPUS_FOR_AN_ALLOWANCE);
        self.allowances = allowances.clamp(1, MOST_ALLOWANCES);
    }

    pub fn level(&self) -> u32 {
        self.level
    }

    pub fn grid_shift(&self) -> u32 {
        self.grid_shift
    }

    /// Notes that `received` intervals have come since the last call, and that a CPU has added up to
    /// `extra_levels` by itself meanwhile. Chooses the next level.
    pub fn advance(&mut self, now: u64, received: usize, extra_levels: u32) {
        let used = (self.level.max(self.previous_level) + extra_levels).min(HIGHEST_LEVEL);
        // An interval is judged as it ends, and one that was left out is shorter than a period.
        let reach = Windows::at_level(used).period_ns();
        self.raise(self.advanced_to.saturating_sub(reach)..now, used);
        (self.advanced_to, self.previous_level) = (now, self.level);
        if self.detail == Detail::Grid {
            self.grid_shift = self.grid_shift.max(FINEST_GRID_SHIFT + extra_levels);
            return;
        }
        self.counted.0 += received;
        let (count, elapsed) = (self.counted.0, now.saturating_sub(self.counted.1));
        let span = JUDGED_OVER_NS.max(2 * Windows::at_level(self.level).period_ns());
        let allowed = INTERVALS_A_SECOND * self.allowances as f64;
        let load = count as f64 / (allowed * elapsed.max(span) as f64 / 1e9);
        if load > 1.0 {
            self.level = (self.level + load.log2().ceil() as u32).min(HIGHEST_LEVEL);
        } else if elapsed < span {
            return;
        } else if load < 0.4 {
            let spare = (0.8 / load).log2().min(4.0) as u32;
            self.level = self.level.saturating_sub(spare);
        }
        self.counted = (0, now);
    }

    fn cell_of(&self, time: u64) -> usize {
        ((time + HALF_A_TICK) >> self.cell_shift).saturating_sub(self.first_cell) as usize
    }

    /// What comes after the last cell counts as part of it.
    fn cells_of(&self, start: u64, end: u64) -> RangeInclusive<usize> {
        let last = self.levels.len() - 1;
        self.cell_of(start).min(last)..=self.cell_of(end).min(last)
    }

    fn times_of(&self, cell: usize) -> Range<u64> {
        let start = (self.first_cell + cell as u64) << self.cell_shift;
        start.saturating_sub(HALF_A_TICK)..start + (1 << self.cell_shift) - HALF_A_TICK
    }

    fn raise(&mut self, times: Range<u64>, level: u32) {
        while self.cell_of(times.end) >= MOST_CELLS {
            if self.first_cell % 2 == 1 {
                self.levels.insert(0, 0);
            }
            self.levels =
                self.levels.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
            (self.cell_shift, self.first_cell) = (self.cell_shift + 1, self.first_cell / 2);
        }
        self.levels.resize(self.levels.len().max(self.cell_of(times.end) + 1), 0);
        for cell in self.cells_of(times.start, times.end) {
            self.levels[cell] = self.levels[cell].max(level);
        }
    }

    /// Whether the probes send an interval that ends now.
    #[cfg(test)]
    pub fn sends(&self, start: u64, end: u64) -> bool {
        Windows::at_level(self.level).touch(start, end)
            || spans_grid(start, end, self.grid_shift.into())
    }

    fn keeps(&self, start: u64, end: u64) -> bool {
        let touches = |cell: usize| {
            let (times, level) = (self.times_of(cell), self.levels[cell]);
            level == 0 || Windows::at_level(level).touch(start.max(times.start), end.min(times.end))
        };
        spans_grid(start, end, self.grid_shift.into()) || self.cells_of(start, end).any(touches)
    }

    fn windows_in(&self, cell: usize) -> impl ExactSizeIterator<Item = Range<u64>> + use<> {
        let (times, level) = (self.times_of(cell), self.levels[cell]);
        let Windows { period_shift, half_width_ns } = Windows::at_level(level);
        let first = times.start.div_ceil(1 << period_shift);
        let count = if level == 0 { 1 } else { times.end.div_ceil(1 << period_shift) - first };
        (0..count as usize).map(move |index| {
            let centre = (first + index as u64) << period_shift;
            if level == 0 {
                times.clone()
            } else {
                centre.saturating_sub(half_width_ns)..centre + half_width_ns
            }
        })
    }

    /// Thins the schedule if it has grown too large for a target with so many threads.
    pub fn fit<P, S>(&mut self, schedule: &mut Schedule<P, S>, threads: usize) {
        let most = (INTERVALS_FOR_A_THREAD * threads)
            .clamp(MOST_INTERVALS, MOST_INTERVALS_WITH_MANY_THREADS);
        let windows = (0..self.levels.len()).map(|cell| self.windows_in(cell).len()).sum::<usize>();
        if schedule.runs.len() + schedule.waits.len() + windows <= most {
            return;
        }
        for _ in 0..HIGHEST_LEVEL {
            schedule.retain(|start, end| self.keeps(start, end));
            let mut sizes =
                Vec::from_iter((0..self.levels.len()).map(|it| self.windows_in(it).len()));
            let ends =
                schedule.runs.iter().map(|it| it.end).chain(schedule.waits.iter().map(|it| it.end));
            ends.for_each(|end| sizes[*self.cells_of(end, end).end()] += 1);
            if sizes.iter().sum::<usize>() <= most / 4 * 3 {
                break;
            }
            if self.detail == Detail::Grid {
                self.grid_shift = (self.grid_shift + 1).min(NO_GRID);
            }
            let can_rise = |cell: &usize| self.levels[*cell] < HIGHEST_LEVEL;
            let densest =
                (0..sizes.len()).filter(can_rise).map(|cell| sizes[cell]).max().unwrap_or(0);
            for (level, _) in
                self.levels.iter_mut().zip(sizes).filter(|(_, size)| 2 * size > densest)
            {
                *level = (*level + 1).min(HIGHEST_LEVEL);
            }
        }
        schedule.forget_unnamed_threads();
    }

    /// Says which times of the schedule are complete, and drops what lies outside them.
    pub fn finish<P, S>(&self, schedule: &mut Schedule<P, S>) {
        schedule.retain(|start, end| self.keeps(start, end));
        let Range { start, end } = schedule.window;
        let cells = self.cells_of(start, end);
        for window in cells.clone().flat_map(|cell| self.windows_in(cell)) {
            let window = window.start.max(start)..window.end.min(end);
            match schedule.complete.last_mut() {
                _ if window.is_empty() => {}
                Some(last) if last.end == window.start => last.end = window.end,
                _ => schedule.complete.push(window),
            }
        }
        schedule.grid_shift = match self.levels[cells].iter().max() {
            Some(0) | None => FINEST_GRID_SHIFT,
            Some(level) => Windows::at_level(*level).period_shift.min(self.grid_shift),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trace::schedule::Run;

    const START: u64 = 1_234_567_890_123;
    const MILLISECOND: u64 = 1_000_000;

    /// One CPU that switches every so many nanoseconds, for so many milliseconds in each phase.
    /// Returns all its runs, and the schedule.
    fn record(detail: Detail, phases: &[(u64, u64)]) -> (Vec<Run>, Schedule<()>) {
        let (mut thinning, mut schedule) =
            (Thinning::new(detail, START), Schedule::starting(START));
        let (mut all, mut now, mut drained_at, mut received) = (Vec::new(), START, START, 0);
        for &(run_ns, milliseconds) in phases {
            for _ in 0..milliseconds * MILLISECOND / run_ns {
                let run = Run { tid: 1, cpu: 0, start: now, end: now + run_ns, is_target: true };
                all.push(run);
                now = run.end;
                if thinning.sends(run.start, run.end) {
                    schedule.runs.push(run);
                    received += 1;
                }
                if now - drained_at >= 50 * MILLISECOND {
                    thinning.advance(now, std::mem::take(&mut received), 0);
                    thinning.fit(&mut schedule, 1);
                    drained_at = now;
                }
            }
        }
        thinning.advance(now, received, 0);
        schedule.window.end = now;
        thinning.finish(&mut schedule);
        (all, schedule)
    }

    fn is_kept(schedule: &Schedule<()>, run: &Run) -> bool {
        schedule.runs.binary_search_by_key(&run.start, |it| it.start).is_ok()
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(6))]

        #[test]
        fn nothing_is_missing_in_a_complete_window(
            phases in prop::collection::vec(prop_oneof![(2000..9000u64, 50..500u64), (50_000..30_000_000u64, 100..6000u64)], 1..5),
        ) {
            let (all, schedule) = record(Detail::Windows, &phases);
            prop_assert!(schedule.runs.len() < 2 * MOST_INTERVALS);
            prop_assert!(schedule.complete.is_sorted_by(|a, b| a.end < b.start));
            for run in &all {
                let next = schedule.complete.partition_point(|window| window.end <= run.start);
                let touches = schedule.complete.get(next).is_some_and(|it| it.start < run.end);
                let is_on_grid = spans_grid(run.start, run.end, schedule.grid_shift.into());
                prop_assert!(!(touches || is_on_grid) || is_kept(&schedule, run), "{run:?}");
            }
            let weights = schedule.instants(1 << TICK_SHIFT).into_iter().map(|it| it.weight_ns);
            prop_assert_eq!(weights.sum::<u64>(), schedule.window.end - START);
        }
    }

    #[test]
    fn a_storm_is_thinned_evenly_and_the_quiet_time_around_it_stays_whole() {
        let (_, schedule) =
            record(Detail::Windows, &[(MILLISECOND, 1000), (5000, 4000), (MILLISECOND, 1000)]);
        let (first, last) = (&schedule.complete[0], schedule.complete.last().unwrap());
        assert!(
            first.end - first.start > 800 * MILLISECOND
                && last.end - last.start > 600 * MILLISECOND
        );
        assert!(schedule.complete.is_sorted_by(|a, b| b.start - a.end < 10 * MILLISECOND));
        let in_storm = |time: u64| (1000..5000).contains(&((time - START) / MILLISECOND));
        let instants =
            schedule.instants(1 << TICK_SHIFT).into_iter().filter(|it| in_storm(it.time));
        assert!(
            instants.map(|it| it.weight_ns).sum::<u64>().abs_diff(4000 * MILLISECOND)
                < 10 * MILLISECOND
        );
    }

    #[test]
    fn the_grid_keeps_every_long_run_and_few_short_ones() {
        let (all, schedule) = record(Detail::Grid, &[(5000, 200), (1_100_000, 200), (5000, 200)]);
        assert!(all.iter().all(|run| run.end - run.start < MILLISECOND || is_kept(&schedule, run)));
        assert!(schedule.runs.len() < 600 && schedule.complete.is_empty());
    }
}
