//! CreateTopics.

use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::{BrokerId, CreateTopicsResponse};

use super::metadata::{self, await_topic, note_topic};
use super::summary::{Names, Summary, list, unless_error};
use super::{Case, Versions, check};
use crate::harness::requests::{create_topics, new_topic};

const VERSIONS: Versions = 2..=7;

impl Summary for CreateTopicsResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.topics.iter().map(|topic| {
            let (partitions, replicas) = (topic.num_partitions, topic.replication_factor);
            let details = format!("ok partitions={partitions} replicas={replicas}");
            let outcome = unless_error(topic.error_code, details);
            format!("{} {outcome}", names.of(&topic.name))
        }))
    }
}

pub fn broker_id(case: &mut Case) -> BrokerId {
    case.connection.call(12, &metadata::looking_up(&[])).brokers[0].node_id
}

fn create(case: &mut Case, step: &str, topic: CreatableTopic) {
    case.ask(step, &create_topics(vec![topic]));
}

fn assigned(name: &str, replicas: &[(i32, &[BrokerId])]) -> CreatableTopic {
    let assignments = replicas.iter().map(|&(partition, brokers)| {
        CreatableReplicaAssignment::default()
            .with_partition_index(partition)
            .with_broker_ids(brokers.to_vec())
    });
    new_topic(name, -1, &[])
        .with_replication_factor(-1)
        .with_assignments(assignments.collect())
}

#[test]
fn creates_a_topic_once() {
    check(VERSIONS, |case| {
        let name = case.name("a");
        let request = create_topics(vec![new_topic(&name, 2, &[])]);
        let reply = case.ask("create", &request).unwrap();
        let topic = await_topic(case, &name, 0);
        case.note("gave the id", reply.topics[0].topic_id == topic.id);
        note_topic(case, "metadata", &name);
        case.ask("again", &request);
        case.ask("validate again", &request.with_validate_only(true));
    });
}

#[test]
fn minus_one_means_the_default() {
    check(4..=7, |case| {
        let topic = new_topic(&case.name("a"), -1, &[]).with_replication_factor(-1);
        create(case, "create", topic);
    });
}

#[test]
fn validating_creates_nothing() {
    check(VERSIONS, |case| {
        let name = case.name("a");
        let request = create_topics(vec![new_topic(&name, 3, &[])]);
        case.ask("validate", &request.clone().with_validate_only(true));
        case.ask("create", &request);
    });
}

#[test]
fn reports_every_setting_with_its_source() {
    check(5..=7, |case| {
        let settings = [("retention.ms", "1000"), ("cleanup.policy", "compact")];
        let request = create_topics(vec![new_topic(&case.name("a"), 1, &settings)]);
        let configs = case.call(&request).topics.remove(0).configs.unwrap();
        for key in ["retention.ms", "cleanup.policy", "max.message.bytes"] {
            let found = configs.iter().filter(|config| config.name == *key);
            let found = found.map(|c| format!("{:?} source={}", c.value, c.config_source));
            case.note(key, list(found));
        }
        case.note("keys", list(configs.iter().map(|c| c.name.to_string())));
    });
}

#[test]
fn refuses_bad_counts() {
    check(VERSIONS, |case| {
        let name = case.name("a");
        for partitions in [0, -2] {
            let step = format!("{partitions} partitions");
            create(case, &step, new_topic(&name, partitions, &[]));
        }
        for replicas in [0, -2, 2] {
            let topic = new_topic(&name, 1, &[]).with_replication_factor(replicas);
            create(case, &format!("{replicas} replicas"), topic);
        }
        let huge = create_topics(vec![new_topic(&name, i32::MAX, &[])]);
        let refused = case.call(&huge).topics[0].error_code != 0;
        case.note("two billion partitions", format_args!("refused={refused}"));
        note_topic(case, "metadata", &name);
    });
}

#[test]
fn refuses_bad_names() {
    check(VERSIONS, |case| {
        for name in ["", ".", "..", "../x", "a b", "é", "a\0b"] {
            create(case, &case.names.of(name), new_topic(name, 1, &[]));
        }
        for length in [250, 249] {
            let name = format!("{:x<length$}", case.name("long"));
            create(case, &format!("{length} bytes"), new_topic(&name, 1, &[]));
        }
    });
}

#[test]
fn a_dot_collides_with_an_underscore() {
    check(VERSIONS, |case| {
        case.topic("a.b", 1, &[]);
        create(case, "a_b", new_topic(&case.name("a_b"), 1, &[]));
    });
}

#[test]
fn refuses_bad_settings() {
    check(VERSIONS, |case| {
        let name = case.name("a");
        for (key, value) in [
            ("no.such.key", "1"),
            ("retention.ms", "soon"),
            ("retention.ms", "-2"),
            ("cleanup.policy", "shred"),
            ("compression.type", "brotli"),
            ("segment.bytes", "1000"),
            ("min.insync.replicas", "0"),
            ("min.cleanable.dirty.ratio", "1.5"),
            ("message.timestamp.type", "createtime"),
            ("remote.storage.enable", "true"),
        ] {
            let topic = new_topic(&name, 1, &[(key, value)]);
            create(case, &format!("{key}={value}"), topic);
        }
        let mut topic = new_topic(&name, 1, &[("retention.ms", "")]);
        topic.configs[0].value = None;
        create(case, "a null value", topic);
        note_topic(case, "metadata", &name);
    });
}

#[test]
fn takes_explicit_assignments() {
    check(VERSIONS, |case| {
        let (name, id) = (case.name("a"), broker_id(case));
        let counted = assigned(&name, &[(0, &[id])]).with_num_partitions(1);
        for (step, topic) in [
            ("with a count as well", counted),
            ("unknown broker", assigned(&name, &[(0, &[BrokerId(999)])])),
            ("a broker twice", assigned(&name, &[(0, &[id, id])])),
            ("no replica", assigned(&name, &[(0, &[])])),
            (
                "a partition twice",
                assigned(&name, &[(0, &[id]), (0, &[id])]),
            ),
            ("a gap", assigned(&name, &[(0, &[id]), (2, &[id])])),
            ("good", assigned(&name, &[(1, &[id]), (0, &[id])])),
        ] {
            create(case, step, topic);
        }
    });
}

#[test]
fn every_topic_has_its_own_outcome() {
    check(VERSIONS, |case| {
        let topics = [("good", 1), ("bad", 0), ("twice", 1), ("twice", 1)];
        let topics = topics.map(|(name, partitions)| new_topic(&case.name(name), partitions, &[]));
        case.ask("mixed", &create_topics(topics.into()));
        case.ask("none", &create_topics(Vec::new()));
    });
}
