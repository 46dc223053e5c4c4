//! ListOffsets: the ends of the log and exact time lookup.

use kafka_protocol::messages::ListOffsetsResponse;

use super::produce::stamped;
use super::summary::{Names, Summary, list, time, unless_error};
use super::{Case, Versions, check};
use crate::harness::Codec;
use crate::harness::batch::now_ms;
use crate::harness::requests::{EARLIEST, LATEST, Topic};

const VERSIONS: Versions = 1..=11;
const MAX_TIMESTAMP: i64 = -3;

impl Summary for ListOffsetsResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|p| {
                let (offset, time, epoch) = (p.offset, time(p.timestamp), p.leader_epoch);
                let details = format!("offset={offset} time={time} epoch={epoch}");
                let outcome = unless_error(p.error_code, details);
                format!("{}/{} {outcome}", names.of(&topic.name), p.partition_index)
            })
        }))
    }
}

fn look_up(case: &mut Case, step: &str, topic: &Topic, timestamp: i64) {
    case.ask(step, &topic.list_offsets(&[(0, timestamp)]));
}

/// Timestamps that go back and forth, with the largest twice.
fn unordered_topic(case: &mut Case, short: &str, codec: Codec) -> Topic {
    let topic = case.topic(short, 1, &[]);
    for times in [
        [1000, 3000, 2000],
        [1500, 2500, 1500],
        [4000, 6000, 6000],
        [5000, 6000, 500],
    ] {
        let batch = stamped(&times).compressed(codec);
        case.connection.append(&topic, 0, &batch);
    }
    topic
}

#[test]
fn finds_both_ends() {
    check(VERSIONS, |case| {
        let topic = unordered_topic(case, "a", Codec::None);
        look_up(case, "earliest", &topic, EARLIEST);
        look_up(case, "latest", &topic, LATEST);
        if case.version >= 2 {
            let stable = topic.list_offsets(&[(0, LATEST)]).with_isolation_level(1);
            case.ask("latest committed", &stable);
        }
    });
}

#[test]
fn a_new_topic_is_empty_from_offset_0() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        look_up(case, "earliest", &topic, EARLIEST);
        look_up(case, "latest", &topic, LATEST);
        look_up(case, "time 0", &topic, 0);
        look_up(case, "largest time", &topic, MAX_TIMESTAMP);
    });
}

#[test]
fn finds_the_first_record_at_or_after_a_time() {
    check(VERSIONS, |case| {
        let topic = unordered_topic(case, "a", Codec::None);
        for target in [0, 1000, 1001, 2500, 3001, 4001, 6000, 6001] {
            look_up(case, &format!("time {target}"), &topic, target);
        }
        look_up(case, "largest time", &topic, MAX_TIMESTAMP);
    });
}

#[test]
fn looks_inside_compressed_batches() {
    check(7..=7, |case| {
        for codec in Codec::ALL {
            let topic = unordered_topic(case, &format!("{codec:?}"), codec);
            look_up(case, &format!("{codec:?} at 4001"), &topic, 4001);
            look_up(case, &format!("{codec:?} largest"), &topic, MAX_TIMESTAMP);
        }
    });
}

#[test]
fn uses_the_append_time_where_the_topic_does() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[("message.timestamp.type", "LogAppendTime")]);
        case.connection.append(&topic, 0, &stamped(&[1000, 2000]));
        look_up(case, "after the records' own times", &topic, 3000);
        look_up(case, "in an hour", &topic, now_ms() + 3_600_000);
    });
}

#[test]
fn the_tiered_storage_queries_need_their_versions() {
    check(VERSIONS, |case| {
        let topic = unordered_topic(case, "a", Codec::None);
        look_up(case, "earliest local", &topic, -4);
        look_up(case, "latest tiered", &topic, -5);
        look_up(case, "earliest pending upload", &topic, -6);
        look_up(case, "no such query", &topic, -7);
    });
}

#[test]
fn every_partition_has_its_own_outcome() {
    check(VERSIONS, |case| {
        let (topic, missing) = (case.topic("a", 2, &[]), case.missing_topic());
        let mut request = topic.list_offsets(&[(0, LATEST), (2, LATEST), (-1, LATEST)]);
        let other = missing.list_offsets(&[(0, LATEST)]);
        request.topics.extend(other.topics);
        case.ask("mixed", &request);
        let twice = topic.list_offsets(&[(0, LATEST), (0, EARLIEST), (1, LATEST)]);
        case.ask("a partition twice", &twice);
    });
}
