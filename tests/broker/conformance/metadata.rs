//! Metadata, and the topics that it creates.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use uuid::Uuid;

use super::summary::{Names, Summary, error, list, node};
use super::{Case, Versions, check};
use crate::harness::requests::{Topic, text};
use crate::harness::{Batch, Record, eventually};

const VERSIONS: Versions = 0..=13;

impl Summary for MetadataResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.topics.iter().map(|topic| topic.summary(names)))
    }
}

impl Summary for MetadataResponseTopic {
    fn summary(&self, names: &Names) -> String {
        let name = self.name.as_ref().map_or("null".into(), |n| names.of(n));
        let partitions = self.partitions.iter().map(|p| {
            format!(
                "{} {} leader={} epoch={} replicas={} isr={} offline={}",
                p.partition_index,
                error(p.error_code),
                node(p.leader_id),
                p.leader_epoch,
                p.replica_nodes.len(),
                p.isr_nodes.len(),
                p.offline_replicas.len(),
            )
        });
        format!(
            "{name} {} id={} internal={} {}",
            error(self.error_code),
            names.id(self.topic_id),
            self.is_internal,
            list(partitions)
        )
    }
}

/// Asks for these topics, and lets the broker create them.
pub fn creating(names: &[&str]) -> MetadataRequest {
    let topics = names
        .iter()
        .map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

/// From v4.
pub fn looking_up(names: &[&str]) -> MetadataRequest {
    creating(names).with_allow_auto_topic_creation(false)
}

/// Notes how the topic looks, whatever API the case is about.
pub fn note_topic(case: &mut Case, step: &str, name: &str) {
    case.ask_at(12, step, &looking_up(&[name]));
}

/// Waits until Metadata gives `error_code` for the topic, and returns its id.
pub fn await_topic(case: &mut Case, name: &str, error_code: i16) -> Topic {
    eventually("the topic's metadata to change", || {
        let topic = case
            .connection
            .call(12, &looking_up(&[name]))
            .topics
            .pop()?;
        (topic.error_code == error_code).then(|| Topic {
            name: text(name),
            id: topic.topic_id,
        })
    })
}

fn by_id(id: Uuid) -> MetadataRequest {
    let topic = MetadataRequestTopic::default()
        .with_name(None)
        .with_topic_id(id);
    looking_up(&[]).with_topics(Some(vec![topic]))
}

#[test]
fn describes_the_broker() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let reply = case.call(&creating(&[&topic.name]));
        let brokers = reply.brokers.iter();
        let brokers =
            brokers.map(|b| format!("{} {:?}", case.names.address(&b.host, b.port), b.rack));
        case.note("brokers and racks", list(brokers));
        let id = reply.brokers[0].node_id;
        let partition = &reply.topics[0].partitions[0];
        case.note("is the controller", reply.controller_id == id);
        case.note("is the leader", partition.leader_id == id);
        case.note("is the replica", partition.replica_nodes == [id]);
        case.note("is in sync", partition.isr_nodes == [id]);
        let cluster_id_bytes = reply.cluster_id.map_or(0, |id| id.len());
        case.note("length of the cluster id", cluster_id_bytes);
        case.note("error", error(reply.error_code));
    });
}

#[test]
fn describes_named_topics() {
    check(VERSIONS, |case| {
        let (a, b) = (case.topic("a", 2, &[]), case.topic("b", 1, &[]));
        case.ask("two topics", &creating(&[&a.name, &b.name]));
        case.ask("one topic twice", &creating(&[&b.name, &b.name]));
    });
}

#[test]
fn a_null_list_means_all_topics_and_so_does_an_empty_one_at_v0() {
    check(VERSIONS, |case| {
        case.topic("a", 1, &[]);
        let mut lists = vec![("empty", Some(Vec::new()))];
        if case.version >= 1 {
            lists.push(("null", None));
        }
        for (step, topics) in lists {
            let reply = case.call(&MetadataRequest::default().with_topics(topics));
            let names = reply.topics.iter().flat_map(|t| &t.name);
            case.note(step, case.names.ours(names.map(|name| name.as_str())));
        }
    });
}

#[test]
fn looks_topics_up_by_id() {
    check(12..=13, |case| {
        let (topic, missing) = (case.topic("a", 1, &[]), case.missing_topic());
        case.ask("known", &by_id(topic.id));
        case.ask("unknown", &by_id(missing.id));
    });
}

#[test]
fn creates_a_topic_that_the_client_then_asks_for_again() {
    check(VERSIONS, |case| {
        let name = case.name("new");
        case.ask("first", &creating(&[&name]));
        await_topic(case, &name, 0);
        case.ask("later", &creating(&[&name]));
    });
}

#[test]
fn nothing_else_creates_a_topic() {
    check(4..=13, |case| {
        let missing = case.missing_topic();
        case.ask("without the flag", &looking_up(&[&missing.name]));
        let batch = Batch::new(&[Record::new("x")]).encode();
        case.ask_at(9, "produce", &missing.produce(&[(0, batch)]));
        case.ask_at(12, "fetch", &missing.fetch(&[(0, 0)]));
        // A creation that had been set off above would be done before this one.
        case.topic("later", 1, &[]);
        case.ask("afterwards", &looking_up(&[&missing.name]));
    });
}

#[test]
fn refuses_bad_names() {
    check(VERSIONS, |case| {
        let long = "x".repeat(250);
        let names = ["", ".", "..", "../x", "a b", "é", "a\nb", &long];
        for name in names {
            case.ask(&case.names.of(name), &creating(&[name]));
        }
        if case.version >= 4 {
            case.ask("../x without the flag", &looking_up(&["../x"]));
        }
    });
}

#[test]
fn every_topic_has_its_own_error() {
    check(4..=13, |case| {
        let (topic, missing) = (case.topic("a", 1, &[]), case.missing_topic());
        case.ask("mixed", &looking_up(&[&missing.name, &topic.name, "a/b"]));
    });
}

#[test]
fn reports_authorized_operations_on_request() {
    check(8..=13, |case| {
        let topic = case.topic("a", 1, &[]);
        for wanted in [false, true] {
            let request = looking_up(&[&topic.name])
                .with_include_topic_authorized_operations(wanted)
                .with_include_cluster_authorized_operations(wanted && case.version <= 10);
            let reply = case.call(&request);
            let of_topic = reply.topics[0].topic_authorized_operations;
            let of_cluster = reply.cluster_authorized_operations;
            case.note(
                &format!("wanted={wanted}"),
                format_args!("topic={of_topic:#x} cluster={of_cluster:#x}"),
            );
        }
    });
}
