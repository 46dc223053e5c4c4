//! FindCoordinator, and the internal topic behind the group coordinator.

use bytes::Buf;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::produce::{batch_of, write};
use super::summary::{Names, Summary, list, time, unless_error};
use super::{Case, check, configs, metadata, offsets};
use crate::harness::requests::{Topic, text};
use crate::harness::{Batch, eventually};

const OFFSETS_TOPIC: &str = "__consumer_offsets";

impl Summary for FindCoordinatorResponse {
    fn summary(&self, names: &Names) -> String {
        if self.coordinators.is_empty() {
            return unless_error(self.error_code, names.address(&self.host, self.port));
        }
        list(self.coordinators.iter().map(|found| {
            let address = names.address(&found.host, found.port);
            let outcome = unless_error(found.error_code, address);
            format!("{} {outcome}", names.of(&found.key))
        }))
    }
}

/// A new group's id, once its coordinator is ready.
pub fn group(case: &mut Case, short: &str) -> String {
    let group = case.name(short);
    eventually("the group's coordinator", || {
        let found = case.connection.call(3, &find(3, &[&group])).error_code == 0;
        let loaded = case.connection.call(7, &offsets::fetch(7, &group, None));
        (found && loaded.error_code == 0).then_some(())
    });
    group
}

fn find(version: i16, keys: &[&str]) -> FindCoordinatorRequest {
    let request = FindCoordinatorRequest::default();
    if version >= 4 {
        request.with_coordinator_keys(keys.iter().map(|key| text(key)).collect())
    } else {
        request.with_key(text(keys[0]))
    }
}

fn offsets_topic(case: &mut Case) -> Topic {
    group(case, "any");
    metadata::await_topic(case, OFFSETS_TOPIC, 0)
}

/// The partition that Kafka's tools expect the group in: by Java's `String.hashCode`.
fn partition_of(group: &str) -> i32 {
    let units = group.encode_utf16();
    let hash = units.fold(0_i32, |h, unit| {
        h.wrapping_mul(31).wrapping_add(unit.into())
    });
    hash.checked_abs().unwrap_or(0) % 50
}

fn get_string(bytes: &mut bytes::Bytes) -> StrBytes {
    let length = bytes.get_i16() as usize;
    StrBytes::from_utf8(bytes.split_to(length)).unwrap()
}

#[test]
fn finds_the_coordinator_of_each_group() {
    check(0..=6, |case| {
        let (a, b) = (group(case, "a"), group(case, "b"));
        case.ask("find", &find(case.version, &[&a, &b]));
    });
}

#[test]
fn the_offsets_topic_is_internal_and_compacted() {
    check(12..=12, |case| {
        let topic = offsets_topic(case);
        let reply = case.call(&metadata::looking_up(&[OFFSETS_TOPIC]));
        case.note("internal", reply.topics[0].is_internal);
        case.note("partitions", reply.topics[0].partitions.len());
        let policy = configs::describe(configs::TOPIC, OFFSETS_TOPIC, &["cleanup.policy"]);
        case.ask_at(4, "policy", &policy);
        write(case, "a client's write", &topic, &batch_of(1));
    });
}

#[test]
fn commits_are_records_in_kafkas_format() {
    check(8..=8, |case| {
        let (topic, group) = (case.topic("a", 2, &[]), group(case, "g"));
        let mut commit = offsets::commit(&group, &topic, &[(1, 42)]);
        commit.topics[0].partitions[0].committed_leader_epoch = 7;
        case.ask("commit", &commit);
        let log = offsets_topic(case);
        let batches = case.connection.read_batches(&log, partition_of(&group), 0);
        for (_, record) in batches.iter().flat_map(Batch::records) {
            let key = &mut record.key.unwrap();
            if key.get_i16() != 1 || get_string(key) != *group {
                continue;
            }
            let name = case.names.of(&get_string(key));
            case.note("key", format_args!("{name}/{}", key.get_i32()));
            let value = &mut record.value.unwrap();
            let flexible = value.get_i16() >= 4;
            case.note("offset", value.get_i64());
            case.note("leader epoch", value.get_i32());
            let metadata_bytes = match flexible {
                true => usize::from(value.get_u8() - 1),
                false => value.get_i16() as usize,
            };
            case.note("metadata", value.split_to(metadata_bytes).escape_ascii());
            case.note("commit time", time(value.get_i64()));
        }
    });
}
