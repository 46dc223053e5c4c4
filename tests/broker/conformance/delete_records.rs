//! DeleteRecords, and how a raised log start shows in the other requests.

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::fetch::filled_topic;
use super::produce::batch_of;
use super::summary::{Names, Summary, list, unless_error};
use super::{Versions, check};
use crate::harness::requests::{EARLIEST, TIMEOUT_MS, Topic};

const VERSIONS: Versions = 0..=2;

impl Summary for DeleteRecordsResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|p| {
                let outcome = unless_error(p.error_code, format!("start={}", p.low_watermark));
                format!("{}/{} {outcome}", names.of(&topic.name), p.partition_index)
            })
        }))
    }
}

pub fn trim(topic: &Topic, partition: i32, offset: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default()
        .with_partition_index(partition)
        .with_offset(offset);
    let topic = DeleteRecordsTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![partition]);
    DeleteRecordsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(TIMEOUT_MS)
}

#[test]
fn the_log_start_only_moves_forward() {
    check(VERSIONS, |case| {
        let topic = filled_topic(case, "a", 1);
        for (step, offset) in [
            ("into a batch", 4),
            ("backwards", 2),
            ("past the end", 10),
            ("negative", -2),
            ("to the high watermark", -1),
        ] {
            case.ask(step, &trim(&topic, 0, offset));
        }
        case.ask_at(12, "fetch at the end", &topic.fetch(&[(0, 9)]));
        case.ask_at(7, "time 0", &topic.list_offsets(&[(0, 0)]));
        case.ask_at(9, "write", &topic.produce(&[(0, batch_of(1).encode())]));
    });
}

#[test]
fn deleted_records_are_out_of_reach() {
    check(2..=2, |case| {
        let topic = filled_topic(case, "a", 1);
        case.ask("trim", &trim(&topic, 0, 4));
        case.ask_at(7, "earliest", &topic.list_offsets(&[(0, EARLIEST)]));
        case.ask_at(7, "time 0", &topic.list_offsets(&[(0, 0)]));
        case.ask_at(12, "fetch below", &topic.fetch(&[(0, 3)]));
        let reply = case.ask_at(12, "fetch at the start", &topic.fetch(&[(0, 4)]));
        let start = reply.unwrap().responses[0].partitions[0].log_start_offset;
        case.note("start in the fetch", start);
        let reply = case
            .connection
            .call(9, &topic.produce(&[(0, batch_of(1).encode())]));
        let start = reply.responses[0].partition_responses[0].log_start_offset;
        case.note("start in a write", start);
    });
}

#[test]
fn refuses_unknown_and_compacted_partitions() {
    check(VERSIONS, |case| {
        let missing = case.missing_topic();
        let compacted = case.topic("compacted", 1, &[("cleanup.policy", "compact")]);
        let both = case.topic("both", 1, &[("cleanup.policy", "compact,delete")]);
        case.ask("unknown topic", &trim(&missing, 0, 0));
        case.ask("unknown partition", &trim(&both, 1, 0));
        case.ask("compacted", &trim(&compacted, 0, 0));
        case.ask("compacted and deleted", &trim(&both, 0, 0));
    });
}
