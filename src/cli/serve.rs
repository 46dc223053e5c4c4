//! `corelog serve`: runs a broker.

use std::io;
use std::path::PathBuf;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::BrokerConfig;
use crate::server;

/// Run a broker
///
/// With no arguments it listens on 127.0.0.1:9092, uses every CPU and keeps its data in ./data.
/// Ctrl-C or SIGTERM stops it cleanly, and SIGUSR1 makes it print its counters.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  corelog serve
  corelog serve server.properties
  corelog serve --override cores=0-3 --override log.dirs=/var/lib/corelog")]
pub struct Args {
    /// A Kafka server.properties
    file: Option<PathBuf>,
    /// A setting, which wins over the file (may be repeated)
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Also log why each connection is closed
    #[arg(short, long)]
    verbose: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = BrokerConfig::load(args.file.as_deref(), &args.overrides)?;
    let own_level = if args.verbose {
        Level::DEBUG
    } else {
        Level::INFO
    };
    let levels = Targets::new()
        .with_default(Level::ERROR)
        .with_target("corelog", own_level);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(io::stderr);
    tracing_subscriber::registry()
        .with(lines)
        .with(levels)
        .init();
    // A broker with a dead core would hold its partitions hostage.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    config
        .notices()
        .iter()
        .for_each(|notice| tracing::info!("{notice}"));
    server::serve(config)
}
