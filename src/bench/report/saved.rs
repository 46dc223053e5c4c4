//! The files that programs read: JSON, which can be loaded again, and HdrHistogram's interval log.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde::Serialize;

use crate::bench::outcome::{Figures, Outcome};

/// The outcome's own fields, and `figures`.
pub fn json(run: &Outcome) -> impl Serialize {
    #[derive(Serialize)]
    struct Saved<'a> {
        #[serde(flatten)]
        run: &'a Outcome,
        figures: Figures,
    }
    let figures = run.figures();
    Saved { run, figures }
}

/// Reads a file that holds one or more of [`json`]'s objects, one after the other.
pub fn load(path: &Path) -> anyhow::Result<Vec<Outcome>> {
    let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
    parse(file).with_context(|| format!("{path:?} is not the output of `corelog bench --json`"))
}

fn parse(file: File) -> anyhow::Result<Vec<Outcome>> {
    let runs = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
    let runs: Vec<Outcome> = runs.collect::<Result<_, _>>()?;
    ensure!(!runs.is_empty(), "it is empty");
    for window in runs.iter().flat_map(|run| &run.windows) {
        let seconds = window.seconds;
        ensure!(
            (1e-9..1e9).contains(&seconds),
            "a window lasts {seconds:?} s"
        );
    }
    Ok(runs)
}

/// One line for each window and kind of latency, tagged `produce` or `end-to-end`.
pub fn histogram_log(run: &Outcome, out: &mut impl Write) -> anyhow::Result<()> {
    let start = UNIX_EPOCH + Duration::from_millis(run.start_unix_ms.try_into()?);
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Values are in microseconds, and the maximum of an interval in milliseconds.")
        .with_start_time(start)
        .with_base_time(start)
        .with_max_value_divisor(1e3)
        .begin_log_with(out, &mut serializer)?;
    for (elapsed, window) in run.timeline() {
        for (tag, latencies) in [
            ("produce", &window.produce_latency),
            ("end-to-end", &window.end_to_end_latency),
        ] {
            log.write_histogram(
                latencies.micros(),
                Duration::try_from_secs_f64(elapsed)?,
                Duration::try_from_secs_f64(window.seconds)?,
                Tag::new(tag),
            )?;
        }
    }
    Ok(())
}
