//! CreatePartitions.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::{BrokerId, CreatePartitionsRequest, CreatePartitionsResponse};

use super::create_topics::broker_id;
use super::metadata::note_topic;
use super::produce::batch_of;
use super::summary::{Names, Summary, error, list};
use super::{Case, Versions, check};
use crate::harness::requests::{TIMEOUT_MS, Topic};

const VERSIONS: Versions = 0..=3;

impl Summary for CreatePartitionsResponse {
    fn summary(&self, names: &Names) -> String {
        let results = self.results.iter();
        list(results.map(|r| format!("{} {}", names.of(&r.name), error(r.error_code))))
    }
}

pub fn grow(case: &mut Case, topic: &Topic, count: i32) {
    case.connection.call(3, &request(&[(topic, count)]));
    case.connection.await_partitions(topic, count);
}

pub fn request(counts: &[(&Topic, i32)]) -> CreatePartitionsRequest {
    let topics = counts.iter().map(|&(topic, count)| {
        CreatePartitionsTopic::default()
            .with_name(topic.name.clone())
            .with_count(count)
            .with_assignments(None)
    });
    CreatePartitionsRequest::default()
        .with_topics(topics.collect())
        .with_timeout_ms(TIMEOUT_MS)
}

#[test]
fn a_topic_grows_and_keeps_its_records() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        case.connection.append(&topic, 0, &batch_of(2));
        case.ask(
            "validate",
            &request(&[(&topic, 5)]).with_validate_only(true),
        );
        case.ask("grow", &request(&[(&topic, 3)]));
        case.connection.await_partitions(&topic, 3);
        note_topic(case, "metadata", &topic.name);
        let parts = [0, 2, 3].map(|partition| (partition, batch_of(1).encode()));
        case.ask_at(9, "write", &topic.produce(&parts));
    });
}

#[test]
fn refuses_anything_but_growth() {
    check(VERSIONS, |case| {
        let (topic, missing) = (case.topic("a", 2, &[]), case.missing_topic());
        for count in [2, 1, 0, -1] {
            case.ask(&format!("to {count}"), &request(&[(&topic, count)]));
        }
        case.ask("unknown", &request(&[(&missing, 3)]));
        case.ask("twice", &request(&[(&topic, 3), (&topic, 4)]));
        note_topic(case, "metadata", &topic.name);
    });
}

#[test]
fn takes_explicit_assignments() {
    check(VERSIONS, |case| {
        let (topic, id) = (case.topic("a", 1, &[]), broker_id(case));
        for (step, replicas) in [
            ("too few", vec![vec![id]]),
            ("unknown broker", vec![vec![id], vec![BrokerId(999)]]),
            ("a broker twice", vec![vec![id], vec![id, id]]),
            ("good", vec![vec![id], vec![id]]),
        ] {
            let assign = |ids| CreatePartitionsAssignment::default().with_broker_ids(ids);
            let mut request = request(&[(&topic, 3)]);
            request.topics[0].assignments = Some(replicas.into_iter().map(assign).collect());
            case.ask(step, &request);
        }
    });
}
