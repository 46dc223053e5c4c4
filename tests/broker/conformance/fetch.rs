//! Fetch without sessions: offsets, limits and long polling.

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::produce::batch_of;
use super::summary::{Names, Summary, error, list, unless_error};
use super::{Case, Versions, api_versions, check, delete_topics};
use crate::harness::requests::{TIMEOUT_MS, Topic};
use crate::harness::{Batch, Codec, Record};

const VERSIONS: Versions = 4..=18;

impl Summary for FetchResponse {
    fn summary(&self, names: &Names) -> String {
        let partitions = self.responses.iter().flat_map(|topic| {
            let name = names.topic(&topic.topic, topic.topic_id);
            let partitions = topic.partitions.iter();
            partitions.map(move |p| format!("{name}/{} {}", p.partition_index, p.summary(names)))
        });
        let session = if self.session_id == 0 { "" } else { "session " };
        unless_error(self.error_code, format!("{session}{}", list(partitions)))
    }
}

impl Summary for PartitionData {
    fn summary(&self, _: &Names) -> String {
        let Some(records) = &self.records else {
            return format!("{} with null records", error(self.error_code));
        };
        let batches = Batch::decode_all(records).into_iter();
        let batches: Vec<_> = batches
            .map(|batch| format!("{}-{}", batch.base_offset, batch.last_offset()))
            .collect();
        let contents = match (batches.is_empty(), records.is_empty()) {
            (true, true) => "empty".to_owned(),
            (true, false) => "only a fragment".to_owned(),
            (false, _) => batches.join(","),
        };
        let details = format!("hw={} {contents}", self.high_watermark);
        unless_error(self.error_code, details)
    }
}

/// A topic whose partitions each hold offsets 0-2, 3-5 and 6-8, in batches of [`batch_bytes`].
pub fn filled_topic(case: &mut Case, short: &str, partitions: i32) -> Topic {
    let topic = case.topic(short, partitions, &[]);
    for partition in 0..partitions {
        for _ in 0..3 {
            case.connection.append(&topic, partition, &batch_of(3));
        }
    }
    topic
}

pub fn batch_bytes() -> i32 {
    batch_of(3).encode().len() as i32
}

/// A wait that outlasts the tests' patience, so that a reply shows that something else ended it.
pub fn waiting(request: FetchRequest) -> FetchRequest {
    request.with_max_wait_ms(2 * TIMEOUT_MS)
}

fn each_limited(mut request: FetchRequest, bytes: i32) -> FetchRequest {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = bytes;
    }
    request
}

#[test]
fn starts_with_the_batch_that_holds_the_offset() {
    check(VERSIONS, |case| {
        let topic = filled_topic(case, "a", 1);
        for offset in [0, 2, 3, 4, 8, 9, 10, -1, i64::MAX] {
            case.ask(&format!("offset {offset}"), &topic.fetch(&[(0, offset)]));
        }
    });
}

#[test]
fn reports_the_bounds_of_the_log() {
    check(VERSIONS, |case| {
        let (new, filled) = (case.topic("new", 1, &[]), filled_topic(case, "filled", 1));
        for (name, topic) in [("new", new), ("filled", filled)] {
            for isolation in [0, 1] {
                let reply = case.call(&topic.fetch(&[(0, 0)]).with_isolation_level(isolation));
                let p = &reply.responses[0].partitions[0];
                let answer = format!(
                    "{} stable={} start={} aborted={} preferred={}",
                    p.summary(&case.names),
                    p.last_stable_offset,
                    p.log_start_offset,
                    p.aborted_transactions.as_ref().map_or(0, Vec::len),
                    p.preferred_read_replica.0,
                );
                case.note(&format!("{name}, isolation {isolation}"), answer);
            }
        }
    });
}

#[test]
fn every_partition_has_its_own_outcome() {
    check(VERSIONS, |case| {
        let (topic, missing) = (filled_topic(case, "a", 2), case.missing_topic());
        let mut request = topic.fetch(&[(0, 6), (1, 99), (2, 0), (-1, 0)]);
        request.topics.extend(missing.fetch(&[(0, 0)]).topics);
        case.ask("mixed", &request);
    });
}

#[test]
fn obeys_the_partition_limit_after_the_first_batch() {
    check(VERSIONS, |case| {
        let (topic, batch) = (filled_topic(case, "a", 2), batch_bytes());
        for (step, bytes) in [
            ("one byte", 1),
            ("just under a batch", batch - 1),
            ("one batch", batch),
            ("just under two", 2 * batch - 1),
            ("two batches", 2 * batch),
        ] {
            case.ask(step, &each_limited(topic.fetch(&[(0, 0), (1, 0)]), bytes));
        }
        let behind_empty = each_limited(topic.fetch(&[(0, 9), (1, 0)]), 1);
        case.ask("one byte, behind an empty partition", &behind_empty);
    });
}

#[test]
fn spends_the_response_limit_in_request_order() {
    check(VERSIONS, |case| {
        let (topic, batch) = (filled_topic(case, "a", 3), batch_bytes());
        let request = topic.fetch(&[(2, 0), (0, 0), (1, 0)]);
        for (step, bytes) in [
            ("nothing", 0),
            ("one byte", 1),
            ("three batches", 3 * batch),
            ("three and a half", 3 * batch + batch / 2),
            ("four", 4 * batch),
            ("nine", 9 * batch),
        ] {
            case.ask(step, &request.clone().with_max_bytes(bytes));
        }
    });
}

#[test]
fn returns_a_large_first_batch_whole() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[("max.message.bytes", "4000000")]);
        let large = Batch::new(&[Record::new(vec![b'x'; 3_000_000])]);
        case.connection.append(&topic, 0, &large);
        case.connection.append(&topic, 0, &batch_of(1));
        case.ask("1 MiB", &topic.fetch(&[(0, 0)]).with_max_bytes(1 << 20));
    });
}

#[test]
fn serves_zstd_at_every_version() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[("compression.type", "zstd")]);
        let batch = batch_of(2).compressed(Codec::Zstd);
        case.connection.append(&topic, 0, &batch);
        case.ask("fetch", &topic.fetch(&[(0, 0)]));
    });
}

#[test]
fn answers_at_once_when_waiting_cannot_help() {
    check(VERSIONS, |case| {
        let (topic, missing) = (filled_topic(case, "a", 2), case.missing_topic());
        let at_end = topic.fetch(&[(0, 9)]);
        let together = topic.fetch(&[(0, 6), (1, 6)]);
        case.ask("negative wait", &at_end.clone().with_max_wait_ms(-1));
        for (step, request) in [
            ("no minimum", at_end.clone().with_min_bytes(0)),
            ("no partition", at_end.with_topics(Vec::new())),
            (
                "enough together",
                together.with_min_bytes(2 * batch_bytes()),
            ),
            ("one out of range", topic.fetch(&[(0, 9), (1, 10)])),
            ("only unknown", missing.fetch(&[(0, 0)])),
        ] {
            case.ask(step, &waiting(request));
        }
    });
}

#[test]
fn a_timeout_returns_what_there_is() {
    check(VERSIONS, |case| {
        let topic = filled_topic(case, "a", 1);
        case.ask("nothing", &topic.fetch(&[(0, 9)]).with_max_wait_ms(100));
        let greedy = topic.fetch(&[(0, 6)]).with_min_bytes(100_000);
        case.ask("too little", &greedy.with_max_wait_ms(100));
    });
}

#[test]
fn a_write_to_any_partition_ends_the_wait() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 2, &[]);
        for partition in [0, 1] {
            let request = waiting(topic.fetch(&[(0, partition.into()), (1, 0)]));
            let parked = case.connection.send(case.version, &request);
            case.listen(&format!("before the write to {partition}"));
            case.connect().append(&topic, partition, &batch_of(1));
            case.hear(&format!("after the write to {partition}"), &parked);
        }
    });
}

#[test]
fn waits_for_the_minimum_over_all_partitions() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 2, &[]);
        let request = topic.fetch(&[(0, 0), (1, 0)]);
        let request = waiting(request.with_min_bytes(2 * batch_bytes()));
        let parked = case.connection.send(case.version, &request);
        case.connect().append(&topic, 0, &batch_of(3));
        case.listen("half of it");
        case.connect().append(&topic, 1, &batch_of(3));
        case.hear("all of it", &parked);
    });
}

#[test]
fn a_parked_fetch_holds_back_the_replies_behind_it() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let request = waiting(topic.fetch(&[(0, 0)]));
        let parked = case.connection.send(case.version, &request);
        let behind = case.connection.send(3, &api_versions::request());
        case.listen("while parked");
        case.connect().append(&topic, 0, &batch_of(1));
        case.hear("first", &parked);
        case.hear("second", &behind);
    });
}

#[test]
fn deleting_the_topic_ends_the_wait() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let mut reader = case.connect();
        let parked = reader.send(case.version, &waiting(topic.fetch(&[(0, 0)])));
        case.listen("a moment later");
        delete_topics::delete(case, &topic);
        let reply = reader.receive(&parked).unwrap();
        // Each of these makes a client refresh its metadata.
        let refreshes = matches!(reply.responses[0].partitions[0].error_code, 3 | 6 | 100);
        case.note("told to refresh", refreshes);
    });
}
