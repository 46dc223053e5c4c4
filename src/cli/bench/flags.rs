//! A flag for each setting of a workload.

use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::bench::outcome::Settings;
use crate::bench::workload::TOPIC_PREFIX;
use crate::bench::workload::settings::SETTINGS;
use crate::cli::options::name_and_value;

const HEADING: &str =
    "Workload (these win over its file, and the defaults are for what that leaves out)";
const TOPIC_SETTING: &str = "topic-setting";

pub struct WorkloadFlags(pub Settings);

impl clap::Args for WorkloadFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name| {
            Arg::new(name)
                .long(name)
                .help_heading(HEADING)
                .action(ArgAction::Append)
        };
        let own = SETTINGS.iter().map(|setting| {
            let help = format!("{} [default: {}]", setting.help, setting.default);
            flag(setting.name)
                .value_name(setting.value_name)
                .help(help)
                .allow_negative_numbers(true)
        });
        command.args(own).arg(
            flag(TOPIC_SETTING)
                .value_name("NAME=VALUE")
                .value_parser(name_and_value)
                .help(
                    "A setting of the topic, which a file writes as topic.NAME (may be repeated)",
                ),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for WorkloadFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let own = SETTINGS.iter().filter_map(|setting| {
            let last = matches.get_many::<String>(setting.name)?.next_back()?;
            Some((setting.name.into(), last.clone()))
        });
        let topic = matches
            .get_many::<(String, String)>(TOPIC_SETTING)
            .into_iter()
            .flatten();
        let topic = topic.map(|(name, value)| (format!("{TOPIC_PREFIX}{name}"), value.clone()));
        Ok(Self(own.chain(topic).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
