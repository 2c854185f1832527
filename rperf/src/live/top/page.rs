//! Draws the list of locks, or one lock's page.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Modifier, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Paragraph, Row, Table, TableState};

use super::help;
use super::state::{COLUMNS, State};
use crate::live::watch::Interval;
use crate::output::style::Style;
use crate::reports::lock::report::Lock;
use crate::reports::lock::table::{cell, details};
use crate::reports::why;
use crate::sources::counters;
use crate::text::units;
use crate::text::{fit, paragraph, printable};

const NUMBER_WIDTH: u16 = 11;
const NARROWEST_NAME: u16 = 16;
const MOST_NOTE_LINES: usize = 4;

pub fn draw(frame: &mut Frame, state: &mut State, target: &str) {
    let width = usize::from(frame.area().width);
    let notes = notes(state.shown.as_ref(), width);
    let heading = heading(state, target, width);
    let heights =
        [heading.height() as u16 + 1, 0, notes.height() as u16, 1].map(|height| match height {
            0 => Constraint::Fill(1),
            _ => Constraint::Length(height),
        });
    let [top, body, under, bottom] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(heading, top);
    frame.render_widget(notes, under);
    frame.render_widget(Line::from(help::reminder(state)).reversed(), bottom);
    match (&state.shown, state.detail) {
        _ if state.shows_help => frame.render_widget(Text::from(help::KEYS), body),
        (None, _) => frame.render_widget("Measuring...", body),
        (Some(_), Some(scroll)) => {
            let text = Text::from(lock_page(state, width));
            let scroll = scroll.min(text.height().saturating_sub(body.height.into()));
            state.detail = Some(scroll);
            frame.render_widget(Paragraph::new(text).scroll((scroll as u16, 0)), body);
        }
        (Some(_), None) if state.rows().is_empty() => {
            frame.render_widget("No wait for a lock was seen.", body);
        }
        (Some(_), None) => list(frame, state, body),
    }
}

fn heading(state: &State, target: &str, width: usize) -> Text<'static> {
    let locks = state.shown.as_ref().map(|shown| &shown.locks);
    let window = locks.map(|report| {
        let which = if state.shows_totals { "totals of" } else { "last" };
        format!(", {which} {}", units::duration(report.header.duration_ns))
    });
    let paused = if state.is_paused() { " (paused)" } else { "" };
    let title =
        format!("Lock contention in {}{}{paused}", printable(target), window.unwrap_or_default());
    let counters = locks.and_then(|report| counters::summary(&report.counters));
    let budget = state.shown.as_ref().and_then(|shown| shown.budget.as_ref());
    let bar = budget.map(|budget| why::table::bar(budget, Style { colour: false, width }));
    let bar = bar.iter().flat_map(|bar| bar.lines()).map(|line| Line::from(line.to_owned()));
    [Line::from(title).bold(), Line::from(counters.unwrap_or_default())]
        .into_iter()
        .chain(bar)
        .collect()
}

/// What the list does not show: deadlocks, losses, waits of no known kind, and warnings.
fn notes(shown: Option<&Interval>, width: usize) -> Text<'static> {
    let Some(shown @ Interval { locks: report, .. }) = shown else { return Text::from("") };
    let mut header = shown.header().clone();
    report.header.warnings.iter().for_each(|warning| header.warn(warning));
    let deadlocks = report.deadlocks.iter().map(|deadlock| {
        let word = if deadlock.confirmed { "Deadlock" } else { "Possible deadlock" };
        format!("{word} on {}.", deadlock.locks.join(", "))
    });
    let unknown: u64 = report.unclassified.iter().map(|lock| lock.figures.lost_time_ns()).sum();
    let unknown =
        (unknown > 0).then(|| format!("Unclassified futex waits: {}.", units::duration(unknown)));
    let warnings = header.warnings.iter().map(|warning| format!("Warning: {warning}."));
    let notes = deadlocks.chain([units::losses(&header.lost)]).chain(unknown).chain(warnings);
    let wrapped = paragraph(&notes.collect::<Vec<_>>().join(" "), width.max(1));
    wrapped.lines().take(MOST_NOTE_LINES).map(str::to_owned).collect()
}

fn list(frame: &mut Frame, state: &State, area: Rect) {
    const SCOPE_WIDTH: u16 = 6;
    const WAITING_WIDTH: u16 = 7;
    let duration_ns = state.shown.as_ref().map_or(1, |shown| shown.locks.header.duration_ns.max(1));
    let kind_width =
        state.rows().iter().map(|lock| lock.kind.len()).max().unwrap_or(0).clamp(4, 16) as u16;
    let fixed = SCOPE_WIDTH + kind_width + WAITING_WIDTH + 3;
    // A narrow terminal gives up the columns that are not sorted by, from the right.
    let room = area.width.saturating_sub(fixed + NARROWEST_NAME) / (NUMBER_WIDTH + 1);
    let mut fields = COLUMNS.to_vec();
    while fields.len() > usize::from(room).max(1) {
        let spare = fields.iter().rposition(|field| *field != state.view.sort);
        fields.remove(spare.unwrap_or(0));
    }
    let name_width = area.width.saturating_sub(fixed + fields.len() as u16 * (NUMBER_WIDTH + 1));

    let number = |text: String| Line::from(text).right_aligned();
    let row = |lock: &Lock| {
        let name = fit(&printable(&lock.name), name_width.into()).into_owned();
        let words =
            [name, lock.scope.as_str().into(), printable(&lock.kind).into()].map(Line::from);
        let waiting = format!("{:.2}", lock.figures.lost_time_ns() as f64 / duration_ns as f64);
        let numbers = [waiting].into_iter().chain(fields.iter().map(|field| cell(*field, lock)));
        Row::new(words.into_iter().chain(numbers.map(number)))
    };
    let headings = fields.iter().map(|field| match *field == state.view.sort {
        true => number(format!(">{}", field.heading())).underlined(),
        false => number(field.heading().into()),
    });
    let words =
        ["Name", "scope", "type"].map(Line::from).into_iter().chain([number("waiting".into())]);
    let widths = [name_width, SCOPE_WIDTH, kind_width, WAITING_WIDTH].into_iter();
    let table =
        Table::new(state.rows().iter().map(row), widths.chain(fields.iter().map(|_| NUMBER_WIDTH)))
            .header(Row::new(words.chain(headings)).bold())
            .row_highlight_style(Modifier::REVERSED);
    let mut selection = TableState::new().with_selected(state.selected_row());
    frame.render_stateful_widget(table, area, &mut selection);
}

fn lock_page(state: &State, width: usize) -> String {
    let (Some(Interval { locks: report, .. }), Some(row)) = (&state.shown, state.selected_row())
    else {
        let name = state.selected.as_ref().map_or("", |identity| &identity.name);
        return format!("{} had no wait in this time. Press t for the totals.", printable(name));
    };
    let lock = &report.locks[row];
    let figures = COLUMNS.map(|field| format!("{} {}", field.heading(), cell(field, lock)));
    let style = Style { colour: false, width: width.max(40) };
    paragraph(&figures.join(", "), style.width)
        + "\n"
        + &details::of(lock, report, &state.view, style)
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::super::keys::parse;
    use super::*;
    use crate::live::example;

    fn screen(state: &mut State, keys: &str, (width, height): (u16, u16)) -> Vec<String> {
        parse(keys.as_bytes()).into_iter().for_each(|key| state.press(key));
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let frame = terminal.draw(|frame| draw(frame, state, "shop\x1b[2J")).unwrap();
        let lines = frame.buffer.content.chunks(width.max(1).into());
        lines.map(|line| line.iter().map(|cell| cell.symbol()).collect::<String>()).collect()
    }

    fn state() -> State {
        let mut state = State::new(Default::default());
        state.add(example(&[("slow", &[500_000_000]), ("often", &[1_000, 2_000, 3_000])]).into());
        state
    }

    #[test]
    fn keys_sort_and_the_selection_follows_its_lock() {
        let mut state = state();
        let lines = screen(&mut state, "j", (100, 12));
        assert!(
            lines[0].starts_with("Lock contention in shop\\u{1b}[2J, last 1.00 s"),
            "{lines:#?}"
        );
        let words: Vec<_> = lines[4].split_whitespace().take(5).collect();
        assert_eq!(words, ["slow", "kernel", "mutex", "0.50", "1"]);
        let lines = screen(&mut state, "<<", (100, 12));
        assert!(lines[3].contains(">contended") && lines[4].starts_with("often"), "{lines:#?}");
        let page = screen(&mut state, "\r", (100, 20)).concat();
        assert!(page.contains("often (mutex)") && page.contains("####"), "{page}");
    }

    #[test]
    fn the_keys_are_listed_over_a_page_that_stays_open() {
        let mut state = state();
        let page = screen(&mut state, "\r", (100, 20));
        assert!(screen(&mut state, "?", (100, 20)).concat().contains("start the totals anew"));
        assert_eq!(screen(&mut state, "\x1b", (100, 20)), page);
        assert_eq!(screen(&mut state, "??", (100, 20)), page);
    }

    #[test]
    fn the_budget_is_above_the_locks_and_has_totals() {
        use crate::reports::why::report::Kind;
        let mut state = State::new(Default::default());
        for lock_ns in [1_500_000_000, 500_000_000] {
            let locks = example(&[("slow", &[1_000])]);
            let budget_ns = [(Kind::Work, 2_000_000_000 - lock_ns), (Kind::Lock, lock_ns)].into();
            let budget =
                why::Report { header: locks.header.clone(), budget_ns, ..Default::default() };
            state.add(Interval { locks, budget: Some(budget), latency: None });
        }
        for (keys, legend) in [("", "work 1.5  ▓ lock 0.5"), ("t", "work 1.0  ▓ lock 1.0")] {
            let lines = screen(&mut state, keys, (100, 12));
            assert!(lines[2].contains(legend) && lines[5].starts_with("slow"), "{lines:#?}");
        }
    }

    #[test]
    fn a_pause_holds_the_screen_while_the_totals_go_on() {
        let mut state = state();
        let paused = screen(&mut state, "p", (100, 12));
        state.add(example(&[("often", &[1_000])]).into());
        assert_eq!(screen(&mut state, "", (100, 12)), paused);
        assert!(screen(&mut state, "\rp", (100, 12)).concat().contains("slow had no wait"));
        let totals = screen(&mut state, "\x1btj\r", (100, 12)).concat();
        assert!(totals.contains("totals of 2.00 s") && totals.contains("contended 4,"), "{totals}");
    }

    #[test]
    fn any_size_keeps_the_sorted_column_or_at_least_draws() {
        assert!(screen(&mut state(), "ss", (50, 9))[3].contains(">p99 wait"));
        for size in [(0, 0), (1, 1), (2, 40), (300, 2), (20, 6)] {
            let mut state = state();
            for keys in ["\x1b[F", "\r\x1b[Fc", "\x1b[H", "zt"] {
                assert_eq!(screen(&mut state, keys, size).len(), usize::from(size.1));
            }
        }
    }
}
