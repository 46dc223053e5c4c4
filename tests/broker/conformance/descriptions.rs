//! DescribeTopicPartitions, DescribeLogDirs and DescribeProducers.

use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::{
    DescribeLogDirsRequest, DescribeLogDirsResponse, DescribeProducersRequest,
    DescribeProducersResponse, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
    describe_producers_request,
};

use super::check;
use super::fetch::filled_topic;
use super::produce::{batch_of, stamped};
use super::summary::{Names, Summary, list, node, unless_error};
use crate::harness::requests::{Topic, text};

/// In the reply's order, on which the cursor depends.
impl Summary for DescribeTopicPartitionsResponse {
    fn summary(&self, names: &Names) -> String {
        let topics = self.topics.iter().map(|topic| {
            let partitions: Vec<_> = topic.partitions.iter().map(|p| p.partition_index).collect();
            let details = format!("id={} {partitions:?}", names.id(topic.topic_id));
            let name = names.of(topic.name.as_ref().unwrap());
            format!("{name} {}; ", unless_error(topic.error_code, details))
        });
        let next = self.next_cursor.as_ref().map_or("none".into(), |cursor| {
            format!(
                "{}/{}",
                names.of(&cursor.topic_name),
                cursor.partition_index
            )
        });
        format!("{}next={next}", topics.collect::<String>())
    }
}

impl Summary for DescribeLogDirsResponse {
    fn summary(&self, names: &Names) -> String {
        let dirs = self.results.iter().map(|dir| {
            let partitions = dir.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|p| {
                    let (name, index) = (topic.name.as_str(), p.partition_index);
                    let (size, lag, future) = (p.partition_size, p.offset_lag, p.is_future_key);
                    format!("{name}/{index} size={size} lag={lag} future={future}")
                })
            });
            let absolute = dir.log_dir.starts_with('/');
            let sized = 0 < dir.usable_bytes && dir.usable_bytes <= dir.total_bytes;
            let details = format!(
                "absolute={absolute} sized={sized} {}",
                names.ours(partitions)
            );
            unless_error(dir.error_code, details)
        });
        unless_error(self.error_code, list(dirs))
    }
}

impl Summary for DescribeProducersResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|p| {
                let producers = p.active_producers.iter().map(|state| {
                    format!(
                        "{} epoch={} sequence={} time={} coordinator={} transaction={}",
                        names.id(state.producer_id.0),
                        state.producer_epoch,
                        state.last_sequence,
                        state.last_timestamp,
                        state.coordinator_epoch,
                        state.current_txn_start_offset,
                    )
                });
                let outcome = unless_error(p.error_code, list(producers));
                format!("{}/{} {outcome}", names.of(&topic.name), p.partition_index)
            })
        }))
    }
}

fn topic_partitions(names: &[&str]) -> DescribeTopicPartitionsRequest {
    let topics = names
        .iter()
        .map(|name| TopicRequest::default().with_name(text(name)));
    DescribeTopicPartitionsRequest::default().with_topics(topics.collect())
}

fn from(topic: &Topic, partition: i32) -> Option<Cursor> {
    let cursor = Cursor::default().with_topic_name(topic.name.clone());
    Some(cursor.with_partition_index(partition))
}

#[test]
fn describes_topic_partitions() {
    check(0..=0, |case| {
        let (topic, missing) = (case.topic("a", 2, &[]), case.missing_topic());
        let reply = case
            .ask("known", &topic_partitions(&[&topic.name]))
            .unwrap();
        let p = &reply.topics[0].partitions[0];
        let (leader, epoch) = (node(p.leader_id), p.leader_epoch);
        case.note("leader", format_args!("{leader} epoch={epoch}"));
        let alone = p.replica_nodes == [p.leader_id] && p.isr_nodes == [p.leader_id];
        case.note("is the replica, in sync", alone);
        let (eligible, last_known) = (&p.eligible_leader_replicas, &p.last_known_elr);
        case.note("eligible", format_args!("{eligible:?} {last_known:?}"));
        case.ask("unknown", &topic_partitions(&[&missing.name]));
        case.ask("bad name", &topic_partitions(&["../x"]));
        let all = topic_partitions(&[]).with_cursor(from(&topic, 0));
        case.ask("all, from here", &all.with_response_partition_limit(1));
    });
}

#[test]
fn pages_through_topic_partitions_by_name() {
    check(0..=0, |case| {
        let (a, b) = (case.topic("a", 3, &[]), case.topic("b", 2, &[]));
        let page = |limit, cursor| {
            topic_partitions(&[&b.name, &a.name])
                .with_response_partition_limit(limit)
                .with_cursor(cursor)
        };
        case.ask("the first two", &page(2, None));
        case.ask("the next two", &page(2, from(&a, 2)));
        case.ask("the rest", &page(2, from(&b, 1)));
        case.ask("exactly one topic", &page(3, None));
        case.ask("exactly all", &page(5, None));
        let only_a = |cursor| topic_partitions(&[&a.name]).with_cursor(cursor);
        case.ask("a negative partition", &only_a(from(&a, -1)));
        case.ask("a cursor in another topic", &only_a(from(&b, 0)));
    });
}

#[test]
fn log_dirs_give_the_size_of_the_records() {
    check(1..=5, |case| {
        let (topic, _) = (filled_topic(case, "a", 2), case.topic("empty", 1, &[]));
        let chosen = DescribableLogDirTopic::default()
            .with_topic(topic.name)
            .with_partitions(vec![1, 2]);
        for (step, topics) in [
            ("all", None),
            ("chosen", Some(vec![chosen])),
            ("none", Some(Vec::new())),
        ] {
            case.ask(step, &DescribeLogDirsRequest::default().with_topics(topics));
        }
    });
}

#[test]
fn describes_idempotent_producers() {
    check(0..=0, |case| {
        let (topic, missing) = (case.topic("a", 2, &[]), case.missing_topic());
        let producer = case.connection.new_producer_id();
        case.names.alias(producer, "producer");
        let batch = stamped(&[1000, 3000, 2000]).sequenced(producer, 2, 10);
        case.connection.append(&topic, 0, &batch);
        case.connection.append(&topic, 1, &batch_of(1));
        let topics = [(topic, vec![0, 1, 2]), (missing, vec![0])].map(|(topic, partitions)| {
            describe_producers_request::TopicRequest::default()
                .with_name(topic.name)
                .with_partition_indexes(partitions)
        });
        case.ask(
            "describe",
            &DescribeProducersRequest::default().with_topics(topics.into()),
        );
    });
}
