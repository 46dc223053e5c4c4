//! Shows how far a run has come: a bar on a terminal, and else a line for each phase.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::bench::report::quantity;
use crate::bench::run::Progress;
use crate::cli::output::{note, printable};

const STEPS: u64 = 1000;
const REDRAW_INTERVAL: Duration = Duration::from_millis(500);

pub struct Display {
    bar: ProgressBar,
    title: String,
    drawn: Option<(Instant, Progress)>,
}

impl Display {
    pub fn new(title: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix} [{bar:20}] {wide_msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(STEPS).with_style(style.progress_chars("=> "));
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            title: printable(title.as_bytes()),
            drawn: None,
        }
    }

    pub fn show(&mut self, progress: Progress) {
        match &self.drawn {
            Some((at, last)) if last.phase == progress.phase => {
                if at.elapsed() < REDRAW_INTERVAL {
                    return;
                }
                let rate = |now: u64, last: u64| {
                    quantity((now - last) as f64 / at.elapsed().as_secs_f64())
                };
                self.bar.set_message(format!(
                    "{}/s written, {}/s read, {} errors",
                    rate(progress.totals.produced, last.totals.produced),
                    rate(progress.totals.consumed, last.totals.consumed),
                    progress.errors,
                ));
            }
            _ if self.bar.is_hidden() => note(format_args!("{}: {}", self.title, progress.phase)),
            _ => self
                .bar
                .set_prefix(format!("{}: {:10}", self.title, progress.phase)),
        }
        self.bar.set_position((progress.done * STEPS as f64) as u64);
        self.drawn = Some((Instant::now(), progress));
    }
}
