//! Prints the outcomes of runs, and writes their files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::bench::outcome::Outcome;
use crate::bench::report;
use crate::cli::output::{note, printable, write_json};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Outputs {
    /// Print JSON, one run a line, in place of the table
    #[arg(long)]
    pub json: bool,
    /// Write a self-contained report with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write each window's latencies as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum View<'a> {
    One,
    SideBySide,
    /// Over this setting.
    Sweep(&'a str),
}

impl Outputs {
    /// Finds out before a long run whether its results can be written.
    pub fn check(&self, view: View<'_>) -> anyhow::Result<()> {
        ensure!(
            self.hdr_log.is_none() || view == View::One,
            "--hdr-log takes a single run; --json has the histograms of all"
        );
        for path in self.html.iter().chain(&self.hdr_log) {
            let existed = path.exists();
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| cannot_write(path))?;
            if !existed {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    pub fn publish(&self, runs: &[Outcome], view: View<'_>) -> anyhow::Result<()> {
        let Some(first) = runs.first() else {
            return Ok(());
        };
        let (lines, swept) = match view {
            View::One => (report::table(first), None),
            View::SideBySide => (report::compare(runs), None),
            View::Sweep(setting) => (report::sweep(setting, runs), Some(setting)),
        };
        if let Some(path) = &self.html {
            fs::write(path, report::html(runs, swept)?).with_context(|| cannot_write(path))?;
        }
        if let Some(path) = &self.hdr_log {
            let mut log = Vec::new();
            report::histogram_log(first, &mut log)?;
            fs::write(path, log).with_context(|| cannot_write(path))?;
        }
        let mut out = io::stdout().lock();
        if self.json {
            lines.iter().for_each(note);
            runs.iter()
                .try_for_each(|run| write_json(&mut out, &report::json(run)))?;
        } else {
            lines
                .iter()
                .try_for_each(|line| writeln!(out, "{}", printable(line.as_bytes())))?;
        }
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
