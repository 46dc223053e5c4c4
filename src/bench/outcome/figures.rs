//! The rates and percentiles that follow from a run's windows.

use serde::Serialize;

use super::{Latencies, Outcome, Percentiles, Window};

/// A figure is `None` where the run has nothing to base it on.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Figures {
    pub produced: Option<Flow>,
    pub consumed: Option<Flow>,
    pub requests_per_second: Option<Rate>,
    pub errors: u64,
    /// CPU seconds a second, over the whole run.
    pub broker_cpus: Option<f64>,
    pub generator_cpus: Option<f64>,
    pub produce_latency: Option<Latency>,
    pub end_to_end_latency: Option<Latency>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Flow {
    pub records_per_second: Rate,
    /// A megabyte is 1,000,000 bytes.
    pub megabytes_per_second: Rate,
    pub records_per_cpu_second: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rate {
    /// In the window that moved the most records a second. It is one window for all of a flow's
    /// rates: work that a broker put off would otherwise make a slow window look cheap.
    pub best: f64,
    pub mean: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Latency {
    pub overall: Percentiles,
    /// Each percentile's median over the windows, which one stall of the machine does not move.
    pub window_median: Percentiles,
}

impl Outcome {
    pub fn figures(&self) -> Figures {
        let requests = |window: &Window| window.requests as f64;
        Figures {
            produced: self.flow(
                |it| it.produced_records as f64,
                |it| it.produced_bytes as f64,
            ),
            consumed: self.flow(
                |it| it.consumed_records as f64,
                |it| it.consumed_bytes as f64,
            ),
            requests_per_second: self
                .best_window(requests)
                .and_then(|best| self.rate(best, requests, |it| Some(it.seconds))),
            errors: self
                .windows
                .iter()
                .fold(0, |sum, it| sum.saturating_add(it.errors)),
            broker_cpus: self.mean(|it| it.broker_cpu_seconds, |it| Some(it.seconds)),
            generator_cpus: self.mean(|it| Some(it.generator_cpu_seconds), |it| Some(it.seconds)),
            produce_latency: self.latency(|it| &it.produce_latency),
            end_to_end_latency: self.latency(|it| &it.end_to_end_latency),
        }
    }

    /// One of the windows' two histograms, over the whole run.
    pub fn overall(&self, which: fn(&Window) -> &Latencies) -> Latencies {
        let mut sum = Latencies::default();
        self.windows.iter().for_each(|window| sum += which(window));
        sum
    }

    fn flow(&self, records: fn(&Window) -> f64, bytes: fn(&Window) -> f64) -> Option<Flow> {
        let best = self.best_window(records)?;
        Some(Flow {
            records_per_second: self.rate(best, records, |it| Some(it.seconds))?,
            megabytes_per_second: self.rate(best, |it| bytes(it) / 1e6, |it| Some(it.seconds))?,
            records_per_cpu_second: self.rate(best, records, |it| it.broker_cpu_seconds),
        })
    }

    /// A window that was cut short may hold a single burst, so it does not compete.
    fn best_window(&self, amount: fn(&Window) -> f64) -> Option<&Window> {
        let longest = self.windows.iter().map(|it| it.seconds).fold(0.0, f64::max);
        self.windows
            .iter()
            .filter(|it| it.seconds >= longest / 2.0)
            .max_by(|a, b| (amount(a) / a.seconds).total_cmp(&(amount(b) / b.seconds)))
            .filter(|_| self.windows.iter().any(|it| amount(it) > 0.0))
    }

    fn rate(
        &self,
        best: &Window,
        amount: impl Fn(&Window) -> f64,
        per: fn(&Window) -> Option<f64>,
    ) -> Option<Rate> {
        Some(Rate {
            best: ratio(amount(best), per(best)?)?,
            mean: self.mean(|window| Some(amount(window)), per)?,
        })
    }

    fn mean(
        &self,
        amount: impl Fn(&Window) -> Option<f64>,
        per: fn(&Window) -> Option<f64>,
    ) -> Option<f64> {
        ratio(
            self.windows.iter().map(amount).sum::<Option<f64>>()?,
            self.windows.iter().map(per).sum::<Option<f64>>()?,
        )
    }

    fn latency(&self, which: fn(&Window) -> &Latencies) -> Option<Latency> {
        let overall = self.overall(which).percentiles()?;
        let windows = self.windows.iter();
        let windows: Vec<_> = windows.filter_map(|it| which(it).percentiles()).collect();
        let median = |pick: fn(&Percentiles) -> f64| {
            let mut values: Vec<_> = windows.iter().map(pick).collect();
            values.sort_by(f64::total_cmp);
            values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
        };
        Some(Latency {
            overall,
            window_median: Percentiles {
                p50_ms: median(|it| it.p50_ms),
                p90_ms: median(|it| it.p90_ms),
                p99_ms: median(|it| it.p99_ms),
                p999_ms: median(|it| it.p999_ms),
                max_ms: median(|it| it.max_ms),
            },
        })
    }
}

fn ratio(amount: f64, per: f64) -> Option<f64> {
    (per > 0.0).then(|| amount / per)
}
