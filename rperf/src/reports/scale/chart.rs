//! The speedup curve as SVG, beside the ideal and the forecast.

use maud::{Markup, html};

use super::report::{Point, Report};

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 360.0;
const MARGIN: f64 = 44.0;
const MOST_TICKS: f64 = 8.0;
/// The least room between two labels of CPUs.
const LABEL_WIDTH: f64 = 22.0;

pub fn speedup(report: &Report) -> Markup {
    let (Some(first), Some(last)) = (report.points.first(), report.points.last()) else {
        return html! {};
    };
    let forecast = report.forecast.as_ref();
    let most = forecast.map_or(last.cpus, |it| it.cpus.max(last.cpus));
    let error = |point: &Point| point.speedup * point.error_percent.unwrap_or(0.0) / 100.0;
    let tops = report.points.iter().map(|point| point.speedup + error(point));
    let top =
        tops.chain(forecast.map(|it| it.speedup.high)).fold(report.ideal(last.cpus), f64::max);
    let x =
        |cpus: u32| (MARGIN + (WIDTH - 2.0 * MARGIN) * f64::from(cpus) / f64::from(most)).round();
    let y = |speedup: f64| (HEIGHT - MARGIN - (HEIGHT - 1.5 * MARGIN) * speedup / top).round();
    let at = |cpus, speedup| format!("{},{} ", x(cpus), y(speedup));
    let step = (top / MOST_TICKS).log2().ceil().exp2();
    let ticks = (0..=MOST_TICKS as u32).map(|tick| f64::from(tick) * step).filter(|it| *it <= top);
    let mut labels: Vec<_> =
        report.points.iter().map(|it| it.cpus).chain(forecast.map(|it| it.cpus)).collect();
    labels.dedup_by(|next, kept| x(*next) - x(*kept) < LABEL_WIDTH);
    html! {
        svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label="Speedup by count of CPUs" {
            @for tick in ticks {
                polyline.rule points={ (at(0, tick)) (at(most, tick)) } {}
                text x=(MARGIN - 6.0) y=(y(tick) + 4.0) text-anchor="end" { (tick) "×" }
            }
            @for cpus in labels { text x=(x(cpus)) y=(y(0.0) + 18.0) text-anchor="middle" { (cpus) } }
            text x=(WIDTH / 2.0) y=(HEIGHT - 6.0) text-anchor="middle" { "CPUs" }
            polyline.ideal points={ (at(first.cpus, 1.0)) (at(last.cpus, report.ideal(last.cpus))) } {}
            text x=(x(last.cpus) + 8.0) y=(y(report.ideal(last.cpus))) { "ideal" }
            @if let Some(it) = forecast {
                polygon.forecast points={ (at(last.cpus, last.speedup)) (at(it.cpus, it.speedup.high)) (at(it.cpus, it.speedup.low)) } {}
                text x=(x(it.cpus)) y=(y(it.speedup.low) + 16.0) text-anchor="end" { "forecast" }
            }
            polyline.curve points=(report.points.iter().map(|it| at(it.cpus, it.speedup)).collect::<String>()) {}
            @for point in &report.points {
                polyline.curve points={ (at(point.cpus, point.speedup - error(point))) (at(point.cpus, point.speedup + error(point))) } {}
                circle cx=(x(point.cpus)) cy=(y(point.speedup)) r="3.5" {
                    title { (point.name()) ": " (format!("{:.2}", point.speedup)) }
                }
            }
        }
    }
}
