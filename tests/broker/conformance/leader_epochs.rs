//! Leader epochs: OffsetForLeaderEpoch, and the epoch checks of the reading requests.

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::fetch::filled_topic;
use super::summary::{Names, Summary, list, unless_error};
use super::{Versions, check};
use crate::harness::requests::{LATEST, Topic};

const VERSIONS: Versions = 2..=4;
/// A new partition is at epoch 0, so no client can be behind it.
const CURRENT_EPOCHS: [(&str, i32); 3] = [("unchecked", -1), ("same", 0), ("newer", 1)];

impl Summary for OffsetForLeaderEpochResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|p| {
                let details = format!("epoch={} end={}", p.leader_epoch, p.end_offset);
                let outcome = unless_error(p.error_code, details);
                format!("{}/{} {outcome}", names.of(&topic.topic), p.partition)
            })
        }))
    }
}

fn end_of_epoch(topic: &Topic, partition: i32, epoch: i32) -> OffsetForLeaderEpochRequest {
    let partition = OffsetForLeaderPartition::default()
        .with_partition(partition)
        .with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic.name.clone())
        .with_partitions(vec![partition]);
    OffsetForLeaderEpochRequest::default().with_topics(vec![topic])
}

#[test]
fn the_current_epoch_ends_at_the_log_end() {
    check(VERSIONS, |case| {
        let (new, filled) = (case.topic("new", 1, &[]), filled_topic(case, "filled", 1));
        case.ask("an empty log", &end_of_epoch(&new, 0, 0));
        for (step, epoch) in [("current", 0), ("future", 1), ("none", -1)] {
            case.ask(step, &end_of_epoch(&filled, 0, epoch));
        }
    });
}

#[test]
fn unknown_partitions_have_no_epochs() {
    check(VERSIONS, |case| {
        let (topic, missing) = (case.topic("a", 1, &[]), case.missing_topic());
        case.ask("unknown partition", &end_of_epoch(&topic, 1, 0));
        case.ask("unknown topic", &end_of_epoch(&missing, 0, 0));
    });
}

#[test]
fn offset_for_leader_epoch_checks_the_clients_epoch() {
    check(VERSIONS, |case| {
        let topic = filled_topic(case, "a", 1);
        for (step, epoch) in CURRENT_EPOCHS {
            let mut request = end_of_epoch(&topic, 0, 0);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            case.ask(step, &request);
        }
    });
}

#[test]
fn fetch_checks_the_clients_epoch() {
    check(9..=18, |case| {
        let topic = filled_topic(case, "a", 1);
        for (step, epoch) in CURRENT_EPOCHS {
            let mut request = topic.fetch(&[(0, 6)]);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            case.ask(step, &request);
        }
    });
}

#[test]
fn list_offsets_checks_the_clients_epoch() {
    check(4..=11, |case| {
        let topic = filled_topic(case, "a", 1);
        for (step, epoch) in CURRENT_EPOCHS {
            let mut request = topic.list_offsets(&[(0, LATEST)]);
            request.topics[0].partitions[0].current_leader_epoch = epoch;
            case.ask(step, &request);
        }
    });
}

#[test]
fn fetch_reports_where_a_reader_has_diverged() {
    check(12..=18, |case| {
        let topic = filled_topic(case, "a", 1);
        for (step, offset) in [("within the epoch", 6), ("beyond its end", 12)] {
            let mut request = topic.fetch(&[(0, offset)]);
            request.topics[0].partitions[0].last_fetched_epoch = 0;
            let reply = case.ask(step, &request).unwrap();
            let diverging = &reply.responses[0].partitions[0].diverging_epoch;
            let answer = format!("epoch={} end={}", diverging.epoch, diverging.end_offset);
            case.note(&format!("{step}, diverging"), answer);
        }
    });
}
