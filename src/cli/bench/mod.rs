//! `corelog bench`: measures a broker, and reports on saved measurements.

mod flags;
mod progress;
mod publish;
mod runner;
mod sweep;

use std::path::PathBuf;

use crate::bench::outcome::Outcome;
use crate::bench::report;
use crate::bench::workload::Workload;
use publish::{Outputs, View};
use runner::{RunArgs, Runner};

/// Measure the throughput and latency of corelog or any other Kafka broker
///
/// With no arguments it starts a corelog of its own, runs a short workload and removes the data.
/// Every run checks that what was acknowledged can be read, once and in order.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  corelog bench
  corelog bench tiny --html tiny.html
  corelog bench latency -b localhost:9092 --rate 50000 --json > kafka.json
  corelog bench sweep bulk --vary producers=1,4,16
  corelog bench compare kafka.json corelog.json"
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(clap::Subcommand)]
enum Command {
    Sweep(Box<sweep::Args>),
    /// Put saved runs side by side
    Compare(Saved),
    /// Join runs that several machines made at the same time against one cluster
    Merge(Saved),
}

#[derive(clap::Args)]
struct Saved {
    /// What `corelog bench --json` printed
    #[arg(required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args.command {
        None => {
            let workload = Workload::new(args.run.recipe()?)?;
            args.outputs.check(View::One)?;
            let mut runner = Runner::new(args.run, &[])?;
            let result = runner.run(&workload, None, None);
            args.outputs.publish(&runner.outcomes, View::One)?;
            result
        }
        Some(Command::Sweep(args)) => sweep::run(*args),
        Some(Command::Compare(saved)) => {
            saved.outputs.check(View::SideBySide)?;
            saved.outputs.publish(&saved.load()?, View::SideBySide)
        }
        Some(Command::Merge(saved)) => saved
            .outputs
            .publish(&[report::merge(&saved.load()?)?], View::One),
    }
}

impl Saved {
    /// A run without a label goes by the name of its file.
    fn load(&self) -> anyhow::Result<Vec<Outcome>> {
        let mut all = Vec::new();
        for file in &self.files {
            let mut runs = report::load(file)?;
            for run in runs.iter_mut().filter(|run| run.label.is_empty()) {
                run.label = file
                    .file_stem()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into();
            }
            all.extend(runs);
        }
        Ok(all)
    }
}
