//! `corelog bench sweep`: a series of runs that differ in one setting.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::publish::{Outputs, View};
use super::runner::{RunArgs, Runner};
use crate::bench::outcome::Outcome;
use crate::bench::search;
use crate::bench::workload::{MAX_RATE, Rate, Recipe, Workload};
use crate::cli::options;
use crate::cli::output::note;

const RATE: &str = "rate";

/// Vary one setting, or find the highest rate under a bound on p99
#[derive(clap::Args)]
#[command(after_help = "Examples:
  corelog bench sweep bulk --vary records-per-batch=16,64,512
  corelog bench sweep default --vary journal.bypass.bytes=16384,65536,262144
  corelog bench sweep default --vary 'cores=0;0,2'
  corelog bench sweep latency --max-p99 5ms")]
pub struct Args {
    /// A workload or broker setting, and its values with commas between (or else semicolons)
    #[arg(long, value_name = "NAME=VALUES", value_parser = options::name_and_value, required_unless_present = "max_p99")]
    vary: Option<(String, String)>,
    /// Search for the highest rate with this p99: from end to end if there are readers
    #[arg(long, value_name = "TIME", value_parser = bound, conflicts_with = "vary")]
    max_p99: Option<Duration>,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let view = View::Sweep(args.vary.as_ref().map_or(RATE, |(name, _)| name));
    args.outputs.check(view)?;
    match &args.vary {
        Some((name, values)) => {
            let (runs, result) = vary(args.run, name, values)?;
            args.outputs.publish(&runs, view).and(result)
        }
        None => {
            let p99 = args.max_p99.context("--vary or --max-p99 is needed")?;
            let recipe = args.run.recipe()?;
            ensure!(
                Workload::new(recipe.clone())?.rate != Rate::ReadOnly,
                "this workload only reads, so it has no rate to find"
            );
            let mut runner = Runner::new(args.run, &[])?;
            let found = find_rate(&mut runner, &recipe, p99);
            runner
                .outcomes
                .sort_by_key(|run| run.label.parse().unwrap_or(usize::MAX));
            args.outputs.publish(&runner.outcomes, view)?;
            let rate =
                found?.with_context(|| format!("none of these rates had a p99 within {p99:?}"))?;
            note(format_args!(
                "The highest rate with a p99 within {p99:?} was {rate} records a second."
            ));
            Ok(())
        }
    }
}

/// Checks all values before the first run. Returns the runs that were made, and what ended them.
fn vary(
    args: RunArgs,
    name: &str,
    values: &str,
) -> anyhow::Result<(Vec<Outcome>, anyhow::Result<()>)> {
    let (mut recipe, mut plan, mut varied) = (args.recipe()?, Vec::new(), Vec::new());
    for value in values
        .split(if values.contains(';') { ';' } else { ',' })
        .map(str::trim)
    {
        // Of the broker's settings, only `cores` and `durability` have no dot.
        match Recipe::is_setting(name)
            || !(name.contains('.') || ["cores", "durability"].contains(&name))
        {
            true => recipe.set(name, value)?,
            false => varied.push((name.into(), value.into())),
        }
        plan.push((value, Workload::new(recipe.clone())?));
    }
    let mut runner = Runner::new(args, &varied)?;
    let mut plan = plan.iter().enumerate();
    let result = plan.try_for_each(|(index, (value, workload))| {
        runner.run(workload, Some((*value).into()), varied.get(index))
    });
    Ok((runner.outcomes, result))
}

fn find_rate(runner: &mut Runner, recipe: &Recipe, p99: Duration) -> anyhow::Result<Option<usize>> {
    let mut run_at = |rate: String| -> anyhow::Result<Outcome> {
        let mut recipe = recipe.clone();
        recipe.set(RATE, &rate)?;
        runner.run(&Workload::new(recipe)?, Some(rate), None)?;
        runner
            .outcomes
            .last()
            .cloned()
            .context("nothing was measured")
    };
    let ceiling = search::produced_per_second(&run_at("max".into())?) as usize;
    search::highest_rate(ceiling.min(MAX_RATE), |rate| {
        Ok(search::keeps(&run_at(rate.to_string())?, rate, p99))
    })
}

fn bound(text: &str) -> Result<Duration, String> {
    crate::bench::workload::settings::time(text, Duration::from_micros(1))
        .map_err(|wanted| format!("write {wanted}"))
}
