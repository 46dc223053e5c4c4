//! Chooses the charts of a report and their points.

use super::chart::{Axis, Chart, Line, Scale};
use super::grid;
use crate::bench::outcome::{Figures, Latencies, Outcome, Window};

const PERCENTILES: [&str; 6] = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%"];
const POINTS_PER_NINE: u32 = 20;

/// A named quantity, which a chart has a line of for each run.
type Kind<T> = (&'static str, fn(&Window) -> T);
type LatencyKind = (&'static str, fn(&Window) -> &Latencies);

const LATENCIES: [LatencyKind; 2] = [
    ("produce", |window| &window.produce_latency),
    ("end to end", |window| &window.end_to_end_latency),
];
const FLOWS: [Kind<u64>; 2] = [
    ("produced", |window| window.produced_records),
    ("consumed", |window| window.consumed_records),
];

pub fn of_runs(runs: &[Outcome]) -> Vec<Chart> {
    let mut charts = Vec::new();
    charts.extend(
        by_kind("Throughput over time", runs, &FLOWS, |run, records| {
            let moved = run.windows.iter().any(|it| records(it) > 0);
            over_time(run, |it| moved.then(|| records(it) as f64 / it.seconds))
        })
        .map(|(title, lines)| time_chart(title, "records a second", Scale::FromZero, lines)),
    );
    charts.extend(
        by_kind("Latency by percentile", runs, &LATENCIES, |run, which| {
            by_percentile(&run.overall(which))
        })
        .map(|(title, lines)| Chart {
            title,
            x: Axis {
                title: "percentile".into(),
                labels: Some(PERCENTILES.map(String::from).into()),
            },
            y_title: "milliseconds",
            y_scale: Scale::Logarithmic,
            lines,
        }),
    );
    charts.extend(
        by_kind("p99 latency over time", runs, &LATENCIES, |run, which| {
            over_time(run, |it| Some(which(it).percentiles()?.p99_ms))
        })
        .map(|(title, lines)| time_chart(title, "milliseconds", Scale::Logarithmic, lines)),
    );
    if runs.iter().any(grid::has_backlog) {
        let lines = of_each(runs, |run| {
            over_time(run, |it| Some(it.backlog_records as f64))
        });
        charts.push(time_chart(
            "Backlog".into(),
            "records",
            Scale::FromZero,
            lines,
        ));
    }
    charts.retain(|chart| !chart.lines.is_empty());
    charts
}

pub fn of_sweep(setting: &str, runs: &[Outcome]) -> Vec<Chart> {
    type Pick = (&'static str, fn(&Figures) -> Option<f64>);
    let figures: Vec<_> = runs.iter().map(Outcome::figures).collect();
    let chart = |title: &str, y_title, y_scale, picks: &[Pick]| Chart {
        title: format!("{title} by {setting}"),
        x: Axis {
            title: setting.into(),
            labels: Some(runs.iter().map(|run| grid::name(run).into()).collect()),
        },
        y_title,
        y_scale,
        lines: lines(picks.iter().map(|(name, pick)| {
            let points = figures.iter().enumerate();
            (
                *name,
                points
                    .filter_map(|(x, it)| Some((x as f64, pick(it)?)))
                    .collect(),
            )
        })),
    };
    let rates: [Pick; 2] = [
        ("produced", |it| Some(it.produced?.records_per_second.mean)),
        ("consumed", |it| Some(it.consumed?.records_per_second.mean)),
    ];
    let latencies: [Pick; 4] = [
        ("produce p50", |it| Some(it.produce_latency?.overall.p50_ms)),
        ("produce p99", |it| Some(it.produce_latency?.overall.p99_ms)),
        ("end to end p50", |it| {
            Some(it.end_to_end_latency?.overall.p50_ms)
        }),
        ("end to end p99", |it| {
            Some(it.end_to_end_latency?.overall.p99_ms)
        }),
    ];
    let mut charts = vec![
        chart("Throughput", "records a second", Scale::FromZero, &rates),
        chart("Latency", "milliseconds", Scale::Logarithmic, &latencies),
    ];
    charts.retain(|chart| !chart.lines.is_empty());
    charts
}

type Points = Vec<(f64, f64)>;

/// Titles and lines: one run's kinds share a chart, and several runs get a chart for each kind.
fn by_kind<T: Copy>(
    title: &str,
    runs: &[Outcome],
    kinds: &[(&str, T)],
    points: impl Fn(&Outcome, T) -> Points,
) -> impl Iterator<Item = (String, Vec<Line>)> {
    let kinds = kinds.iter().copied();
    let charts: Vec<_> = match runs {
        [run] => vec![(
            title.into(),
            lines(kinds.map(|(name, it)| (name, points(run, it)))),
        )],
        _ => kinds
            .map(|(name, it)| {
                (
                    format!("{title}: {name}"),
                    of_each(runs, |run| points(run, it)),
                )
            })
            .collect(),
    };
    charts.into_iter()
}

fn of_each(runs: &[Outcome], points: impl Fn(&Outcome) -> Points) -> Vec<Line> {
    lines(runs.iter().map(|run| (grid::name(run), points(run))))
}

/// A line keeps its colour when those before it have no points and are left out.
fn lines<'a>(named: impl Iterator<Item = (&'a str, Points)>) -> Vec<Line> {
    let drawn = named
        .enumerate()
        .filter(|(_, (_, points))| !points.is_empty());
    drawn
        .map(|(colour, (name, points))| Line {
            name: name.into(),
            colour,
            points,
        })
        .collect()
}

fn time_chart(title: String, y_title: &'static str, y_scale: Scale, lines: Vec<Line>) -> Chart {
    let x = Axis {
        title: "seconds".into(),
        labels: None,
    };
    Chart {
        title,
        x,
        y_title,
        y_scale,
        lines,
    }
}

/// A point at the end of each window.
fn over_time(run: &Outcome, value: impl Fn(&Window) -> Option<f64>) -> Points {
    run.timeline()
        .filter_map(|(start, window)| Some((start + window.seconds, value(window)?)))
        .collect()
}

/// The x of a point is the count of nines in its percentile.
fn by_percentile(latencies: &Latencies) -> Points {
    if latencies.micros().is_empty() {
        return Vec::new();
    }
    (0..=POINTS_PER_NINE * (PERCENTILES.len() as u32 - 1))
        .map(|step| f64::from(step) / f64::from(POINTS_PER_NINE))
        .map(|nines| (nines, latencies.quantile_ms(1.0 - 0.1f64.powf(nines))))
        .collect()
}
