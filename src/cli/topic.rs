//! `corelog topic`: creates, inspects, changes and deletes topics.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, Subcommand, value_parser};
use kafka_protocol::ResponseError;
use serde::Serialize;
use serde_json::json;

use super::options::{self, Common, PLACES};
use super::output::{Text, counted, list, or_dash, report};
use crate::client::metadata::Topic;
use crate::client::offsets::Place;
use crate::client::topics::NewTopic;
use crate::client::{Client, ClientError};
use crate::types::{NodeId, Offset, PartitionId};

/// Create, inspect, change and delete topics
#[derive(clap::Args)]
#[command(after_help = "Examples:
  corelog topic create device-data --partitions 6 --set retention.ms=86400000
  corelog topic describe device-data
  corelog topic alter device-data --partitions 12 --unset retention.ms
  corelog topic trim device-data --before '2 days ago'")]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    Create(Create),
    /// List the topics
    List {
        /// Include the broker's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, their offsets and its settings
    Describe {
        /// The topic's name
        topic: String,
        /// Include the settings that are not made on the topic itself
        #[arg(long)]
        all_settings: bool,
    },
    Alter(Alter),
    Trim(Trim),
    /// Delete a topic and all its records
    Delete {
        /// The topic's name
        topic: String,
    },
}

/// Create a topic
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  corelog topic create users --partitions 6 --set cleanup.policy=compact"
)]
struct Create {
    /// The topic's name: letters, digits, '.', '_' and '-'
    topic: String,
    /// How many partitions [default: the broker's num.partitions]
    #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many brokers keep each partition [default: the broker's choice]
    #[arg(short, long, value_name = "COUNT", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A topic setting, by Kafka's name; may be repeated
    #[arg(long, visible_alias = "config", value_name = "NAME=VALUE", value_parser = options::name_and_value)]
    set: Vec<(String, String)>,
    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

/// Add partitions to a topic or change its settings
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("change").required(true).multiple(true),
    after_help = "Example:\n  corelog topic alter users --partitions 12 --set retention.bytes=1000000000"
)]
struct Alter {
    /// The topic's name
    topic: String,
    /// Grow to this many partitions; keys then map to other partitions than before
    #[arg(short, long, group = "change", value_name = "COUNT", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A topic setting, by Kafka's name; may be repeated
    #[arg(long, visible_alias = "config", group = "change", value_name = "NAME=VALUE", value_parser = options::name_and_value)]
    set: Vec<(String, String)>,
    /// A setting that returns to the broker's value; may be repeated
    #[arg(long, group = "change", value_name = "NAME")]
    unset: Vec<String>,
}

/// Delete the oldest records of a topic
#[derive(clap::Args)]
#[command(after_help = "Examples:
  corelog topic trim device-data --before end
  corelog topic trim device-data --partition 2 --before 5000")]
struct Trim {
    /// The topic's name
    topic: String,
    #[arg(long, value_name = "PLACE", value_parser = options::place, help = format!("The first record to keep: {PLACES}"))]
    before: Place,
    /// Trim only these partitions, separated by commas
    #[arg(short, long, value_delimiter = ',', value_parser = options::partition)]
    partition: Vec<PartitionId>,
}

pub fn run(Args { command, common }: Args) -> Result<()> {
    let (client, json) = (&mut common.connect()?, common.json);
    match command {
        Command::Create(args) => create(client, &args, json),
        Command::List { internal } => list_topics(client, internal, json),
        Command::Describe {
            topic,
            all_settings,
        } => describe(client, &topic, all_settings, json),
        Command::Alter(args) => alter(client, &args, json),
        Command::Trim(args) => trim(client, &args, json),
        Command::Delete { topic } => {
            client.delete_topic(&topic)?;
            report(json, &json!({"topic": topic, "deleted": true}), |_| {
                Text::default().line(format_args!("Deleted topic '{topic}'."))
            })
        }
    }
}

#[derive(Serialize)]
struct Summary {
    topic: String,
    partitions: usize,
    replication_factor: usize,
}

impl From<&Topic> for Summary {
    fn from(topic: &Topic) -> Self {
        Self {
            topic: topic.name.clone(),
            partitions: topic.partitions.len(),
            replication_factor: topic.partitions[0].replicas.len(),
        }
    }
}

fn create(client: &mut Client, args: &Create, json: bool) -> Result<()> {
    let new = NewTopic {
        name: &args.topic,
        partitions: args.partitions,
        replicas: args.replication_factor,
        settings: &args.set,
    };
    let verb = match client.create_topic(&new) {
        Err(error)
            if args.if_not_exists && error.code() == Some(ResponseError::TopicAlreadyExists) =>
        {
            "Found"
        }
        created => created
            .map(|()| "Created")
            .with_context(|| format!("cannot create topic '{}'", args.topic))?,
    };
    // Waiting for the topic to show lets the next command of a script rely on it.
    report(
        json,
        &Summary::from(&client.await_topic(&args.topic, false)?),
        |summary| {
            let partitions = counted(summary.partitions as u64, "partition");
            Text::default().line(format_args!(
                "{verb} topic '{}' with {partitions}.",
                summary.topic
            ))
        },
    )
}

fn list_topics(client: &mut Client, internal: bool, json: bool) -> Result<()> {
    let topics = client.topics()?;
    let mut topics: Vec<_> = topics
        .iter()
        .filter(|topic| internal || !topic.internal)
        .map(Summary::from)
        .collect();
    topics.sort_by(|a, b| a.topic.cmp(&b.topic));
    report(json, &topics, |topics| {
        let rows = topics.iter().map(|row| {
            [
                row.topic.clone(),
                row.partitions.to_string(),
                row.replication_factor.to_string(),
            ]
        });
        Text::default().table(["TOPIC", "PARTITIONS", "REPLICAS"], rows)
    })
}

#[derive(Serialize)]
struct Description<'a> {
    topic: &'a str,
    id: String,
    partitions: Vec<PartitionRow<'a>>,
    /// `None` if the broker does not describe settings.
    settings: Option<BTreeMap<String, String>>,
}

#[derive(Serialize)]
struct PartitionRow<'a> {
    partition: PartitionId,
    leader: Option<NodeId>,
    replicas: &'a [NodeId],
    in_sync: &'a [NodeId],
    start_offset: Option<Offset>,
    end_offset: Option<Offset>,
}

fn describe(client: &mut Client, name: &str, all_settings: bool, json: bool) -> Result<()> {
    let topic = client.topic(name)?;
    let bounds = client.bounds(name, &topic.online_partitions())?;
    let partitions = topic.partitions.iter().map(|partition| PartitionRow {
        partition: partition.id,
        leader: partition.leader,
        replicas: &partition.replicas,
        in_sync: &partition.in_sync,
        start_offset: bounds.get(&partition.id).map(|log| *log.start()),
        end_offset: bounds.get(&partition.id).map(|log| *log.end()),
    });
    let settings = match client.topic_settings(name, all_settings) {
        Err(ClientError::Unsupported(_)) if !all_settings => None,
        settings => Some(settings?),
    };
    let description = Description {
        topic: name,
        id: topic.id.to_string(),
        partitions: partitions.collect(),
        settings,
    };
    report(json, &description, |description| {
        let partitions = description.partitions.iter().map(|row| {
            let (start, end) = (or_dash(row.start_offset), or_dash(row.end_offset));
            [
                row.partition.to_string(),
                or_dash(row.leader),
                list(row.replicas),
                list(row.in_sync),
                start,
                end,
            ]
        });
        let settings = description.settings.iter().flatten();
        Text::default()
            .line(format_args!("Topic '{name}', id {}", description.id))
            .table(
                ["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"],
                partitions,
            )
            .table(
                ["SETTING", "VALUE"],
                settings.map(|(name, value)| [name.clone(), value.clone()]),
            )
    })
}

fn alter(client: &mut Client, args: &Alter, json: bool) -> Result<()> {
    let name = &args.topic;
    let grow = |client: &mut Client, validate_only| {
        args.partitions.map_or(Ok(()), |count| {
            client.grow_topic(name, count, validate_only)
        })
    };
    // The two changes are separate requests. A trial of the second keeps a mistake from doing half.
    if !args.set.is_empty() || !args.unset.is_empty() {
        grow(client, true)?;
        client.alter_topic_settings(name, &args.set, &args.unset)?;
    }
    grow(client, false)?;
    report(json, &json!({"topic": name, "altered": true}), |_| {
        Text::default().line(format_args!("Altered topic '{name}'."))
    })
}

#[derive(Serialize)]
struct Trimmed {
    partition: PartitionId,
    old_start_offset: Offset,
    start_offset: Offset,
}

fn trim(client: &mut Client, args: &Trim, json: bool) -> Result<()> {
    let name = &args.topic;
    let partitions = client.topic(name)?.select(&args.partition)?;
    let cuts = client.locate(name, &partitions, args.before)?;
    let bounds = client.bounds(name, &partitions)?;
    for (partition, cut) in &cuts {
        let end = bounds[partition].end();
        ensure!(
            cut <= end,
            "partition {partition} ends at offset {end}, before {cut}; nothing was deleted"
        );
    }
    let starts = client
        .delete_records(name, &cuts)
        .map_err(|error| match error.code() {
            Some(ResponseError::PolicyViolation) => {
                anyhow!("{error}: a topic is trimmed only if its cleanup.policy includes delete")
            }
            _ => error.into(),
        })?;
    let trimmed = starts.into_iter().map(|(partition, start_offset)| Trimmed {
        partition,
        old_start_offset: *bounds[&partition].start(),
        start_offset,
    });
    report(json, &Vec::from_iter(trimmed), |trimmed| {
        let rows = trimmed.iter().map(|row| {
            [
                row.partition.to_string(),
                row.old_start_offset.to_string(),
                row.start_offset.to_string(),
            ]
        });
        Text::default().table(["PARTITION", "OLD-START", "START"], rows)
    })
}
