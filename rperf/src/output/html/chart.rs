//! A speedup curve as SVG: what was measured, the ideal, and what is forecast.

use maud::{Markup, html};

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 360.0;
const MARGIN: f64 = 44.0;
const MOST_TICKS: f64 = 8.0;
/// The least room between two labels of CPUs.
const LABEL_WIDTH: f64 = 22.0;

#[derive(Clone, Copy)]
pub struct Speedup {
    pub cpus: u32,
    pub low: f64,
    pub likely: f64,
    pub high: f64,
}

/// All lists are by rising count. Each forecast has a name, and goes on from the last measurement.
pub fn speedup(measured: &[Speedup], forecasts: &[(&str, Vec<Speedup>)]) -> Markup {
    let (Some(first), Some(last)) = (measured.first(), measured.last()) else { return html! {} };
    let all = || measured.iter().chain(forecasts.iter().flat_map(|(_, points)| points));
    let most = all().fold(last.cpus, |most, point| most.max(point.cpus));
    let ideal = |cpus: u32| f64::from(cpus) / f64::from(first.cpus);
    let top = all().fold(ideal(last.cpus), |top, point| top.max(point.high));
    let ideal_end = most.min((top * f64::from(first.cpus)) as u32);
    let x =
        |cpus: u32| (MARGIN + (WIDTH - 2.0 * MARGIN) * f64::from(cpus) / f64::from(most)).round();
    let y = |speedup: f64| (HEIGHT - MARGIN - (HEIGHT - 1.5 * MARGIN) * speedup / top).round();
    let at = |cpus, speedup| format!("{},{} ", x(cpus), y(speedup));
    let likely =
        |points: &[Speedup]| String::from_iter(points.iter().map(|it| at(it.cpus, it.likely)));
    let step = (top / MOST_TICKS).log2().ceil().exp2();
    let ticks = (0..=MOST_TICKS as u32).map(|tick| f64::from(tick) * step).filter(|it| *it <= top);
    let mut labels: Vec<_> = all().map(|point| point.cpus).collect();
    labels.sort_unstable();
    labels.dedup_by(|next, kept| x(*next) - x(*kept) < LABEL_WIDTH);
    html! {
        svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label="Speedup by count of CPUs" {
            @for tick in ticks {
                polyline.rule points={ (at(0, tick)) (at(most, tick)) } {}
                text x=(MARGIN - 6.0) y=(y(tick) + 4.0) text-anchor="end" { (tick) "×" }
            }
            @for cpus in labels { text x=(x(cpus)) y=(y(0.0) + 18.0) text-anchor="middle" { (cpus) } }
            text x=(WIDTH / 2.0) y=(HEIGHT - 6.0) text-anchor="middle" { "CPUs" }
            @for (name, points) in forecasts { @if let Some(end) = points.last() {
                polygon.forecast points={
                    (at(last.cpus, last.likely))
                    @for it in points { (at(it.cpus, it.high)) }
                    @for it in points.iter().rev() { (at(it.cpus, it.low)) }
                } {}
                polyline.likely points={ (at(last.cpus, last.likely)) (likely(points)) } {}
                text x=(x(end.cpus)) y=(y(end.low) + 16.0) text-anchor="end" { (name) }
            } }
            polyline.ideal points={ (at(first.cpus, 1.0)) (at(ideal_end, ideal(ideal_end))) } {}
            text x=(x(ideal_end) + 8.0) y=(y(ideal(ideal_end))) { "ideal" }
            polyline.curve points=(likely(measured)) {}
            @for point in measured {
                polyline.curve points={ (at(point.cpus, point.low)) (at(point.cpus, point.high)) } {}
                circle cx=(x(point.cpus)) cy=(y(point.likely)) r="3.5" {
                    title { (point.cpus) ": " (format!("{:.2}", point.likely)) }
                }
            }
        }
    }
}
