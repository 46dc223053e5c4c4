//! Runs the conversations in `../scripts`. `UPDATE_SCRIPTS=1` rewrites their expected output.
//!
//! A command is a verb, a subject and `key=value` arguments, and the `=>` lines after it are what
//! comes back. A client's id and generation default to what it last heard. Partitions
//! are written `orders:0,1+payments:2`. After every command the log must replay to the live state.

mod admin;
mod members;

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;

use super::harness::{Broker, Metadata, keys};
use crate::cluster::{ConfigChange, Resource};
use crate::config::{Alteration, BrokerConfig, Operation};
use crate::coordinator::group::record::{Partitions, by_topic};
use crate::coordinator::group::text::{Name, copy};

macro_rules! scripts {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            check(stringify!($name));
        }
    )*};
}

scripts!(
    classic_rebalance,
    classic_timeouts,
    classic_static_members,
    classic_refusals,
    consumer_rebalance,
    consumer_timeouts,
    consumer_static_members,
    consumer_subscriptions,
    consumer_refusals,
    migration,
    migration_refusals,
    offset_commits,
    offset_removal,
);

fn check(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("src/coordinator/group/tests/scripts/{name}.txt"));
    let expected = std::fs::read_to_string(&path).unwrap();
    let metadata = Metadata::new();
    let broker = Broker::new(metadata.cluster.controller.image());
    let mut script = Script {
        broker,
        metadata,
        clients: BTreeMap::new(),
        output: Vec::new(),
    };
    let mut actual = String::new();
    for line in expected.lines().filter(|line| !line.starts_with("=>")) {
        actual += &format!("{line}\n");
        if !line.is_empty() && !line.starts_with('#') {
            script.run(&Command::parse(line));
            actual.extend(
                script
                    .output
                    .drain(..)
                    .map(|line| format!("=> {}\n", line.trim_end())),
            );
        }
    }
    if std::env::var_os("UPDATE_SCRIPTS").is_some() {
        return std::fs::write(path, actual).unwrap();
    }
    for (number, (actual, expected)) in (1..).zip(actual.lines().zip(expected.lines())) {
        assert_eq!(actual, expected, "{name}.txt:{number}");
    }
    assert_eq!(actual, expected);
}

struct Command<'a> {
    verb: &'a str,
    subject: &'a str,
    arguments: BTreeMap<&'a str, &'a str>,
}

impl<'a> Command<'a> {
    fn parse(line: &'a str) -> Self {
        let mut bare = line.split(' ').filter(|word| !word.contains('='));
        let arguments = line
            .split(' ')
            .filter_map(|word| word.split_once('='))
            .collect();
        Self {
            verb: bare.next().unwrap(),
            subject: bare.next().unwrap_or_default(),
            arguments,
        }
    }

    fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        self.arguments
            .get(key)
            .map(|value| value.parse().ok().expect(key))
    }

    /// `x*3` stands for `xxx`.
    fn text(&self, key: &str) -> Option<Name> {
        let value = self.arguments.get(key)?;
        let repeated = value
            .split_once('*')
            .and_then(|(text, times)| Some(text.repeat(times.parse().ok()?)));
        Some(repeated.map_or_else(|| copy(value), Name::from))
    }

    fn list(&self, key: &str) -> Option<Vec<&'a str>> {
        Some(self.arguments.get(key)?.split_terminator(',').collect())
    }

    fn partitions(&self, key: &str) -> Option<Vec<(&'a str, Vec<i32>)>> {
        let topics = self.arguments.get(key)?.split_terminator('+').map(|topic| {
            let (name, indexes) = topic.split_once(':').unwrap();
            (
                name,
                indexes
                    .split(',')
                    .map(|index| index.parse().unwrap())
                    .collect(),
            )
        });
        Some(topics.collect())
    }

    fn group(&self) -> GroupId {
        GroupId(self.text("group").unwrap_or("g".into()))
    }
}

#[derive(Clone)]
struct Client {
    id: Name,
    instance_id: Option<Name>,
    generation: i32,
}

struct Script {
    broker: Broker,
    metadata: Metadata,
    clients: BTreeMap<String, Client>,
    output: Vec<String>,
}

impl Script {
    fn run(&mut self, command: &Command) {
        let logged = self.broker.log.len();
        match command.verb {
            "config" => {
                let pairs: Vec<_> = command.arguments.clone().into_iter().collect();
                self.broker.config = BrokerConfig::from_pairs(&pairs).unwrap();
            }
            "group-config" => self.configure_group(command),
            "topic" => self.broker.apply(
                &self
                    .metadata
                    .resize(command.subject, command.get("partitions").unwrap()),
            ),
            "topic-unnoticed" => {
                self.broker.image = self
                    .metadata
                    .resize(command.subject, command.get("partitions").unwrap())
                    .0
            }
            "wait" => self.broker.wait(
                command
                    .subject
                    .parse::<jiff::SignedDuration>()
                    .unwrap()
                    .unsigned_abs(),
            ),
            "deadline" => {
                let wait = self
                    .broker
                    .groups
                    .next_deadline()
                    .map(|at| Duration::from_millis(at.ms_since(self.broker.now) as u64));
                self.output
                    .push(wait.map_or("none".into(), |wait| format!("in {wait:?}")));
            }
            "restart" => self.broker.restart(),
            "join" => self.join(command),
            "sync" => self.sync(command),
            "heartbeat" => self.heartbeat(command),
            "leave" => self.leave(command),
            "beat" => self.beat(command),
            "commit" => self.commit(command),
            "fetch" => self.fetch(command),
            "delete-offsets" => self.delete_offsets(command),
            "delete" => self.delete(command),
            "describe" => self.describe(command),
            "list" => self.list(command),
            verb => panic!("unknown verb {verb}"),
        }
        self.take_replies();
        if self.broker.log.len() > logged {
            self.output
                .push(format!("log +{}", self.broker.log.len() - logged));
        }
        self.broker.check_log();
    }

    fn configure_group(&mut self, command: &Command) {
        let alterations = command.arguments.iter().map(|(name, value)| Alteration {
            name: name.to_string(),
            operation: Operation::Set(value.to_string()),
        });
        let change = ConfigChange {
            resource: Resource::Group(command.subject.into()),
            replace: true,
            alterations: alterations.collect(),
        };
        let controller = &self.metadata.cluster.controller;
        self.metadata
            .runtime
            .block_on(controller.alter_configs(vec![change], false))
            .remove(0)
            .unwrap();
        self.broker.image = controller.image();
    }

    /// The command's subject, with the arguments in place of what it remembers.
    fn client(&mut self, command: &Command) -> Client {
        let new = Client {
            id: Name::new(),
            instance_id: command.text("instance"),
            generation: -1,
        };
        let known = self
            .clients
            .entry(command.subject.into())
            .or_insert(new)
            .clone();
        Client {
            id: command.text("id").unwrap_or(known.id),
            instance_id: command.text("instance").or(known.instance_id),
            generation: command
                .get("generation")
                .or(command.get("epoch"))
                .unwrap_or(known.generation),
        }
    }

    /// Member ids are random, so output names the client that has the id.
    fn name_of(&self, id: &Name) -> String {
        let client = self.clients.iter().find(|(_, client)| client.id == *id);
        client.map_or_else(
            || id.split('-').next().unwrap().into(),
            |(name, _)| name.clone(),
        )
    }

    fn partitions(&self, command: &Command, key: &str) -> Option<Partitions> {
        let topics = command.partitions(key)?.into_iter();
        Some(
            topics
                .flat_map(|(name, indexes)| {
                    keys(self.broker.image.topic(name).unwrap().id, indexes)
                })
                .collect(),
        )
    }

    fn show(&self, partitions: &Partitions) -> String {
        show_topics(
            by_topic(partitions)
                .into_iter()
                .map(|(id, indexes)| (self.broker.env().topic_name(id).unwrap(), indexes)),
        )
    }
}

fn show_topics(topics: impl Iterator<Item = (Name, Vec<i32>)>) -> String {
    let topics = topics.collect::<BTreeMap<_, _>>().into_iter();
    let topics = topics.map(|(name, indexes)| format!("{name}:{}", joined(indexes, ",")));
    format!("[{}]", joined(topics, "+"))
}

fn joined(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

fn outcome(error_code: i16) -> String {
    ResponseError::try_from_code(error_code).map_or("ok".into(), |error| format!("{error:?}"))
}
