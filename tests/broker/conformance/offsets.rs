//! OffsetCommit, OffsetFetch and OffsetDelete.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::classic_groups::{Member, stable_group};
use super::coordinators::group;
use super::summary::{Names, Summary, error, list, unless_error};
use super::{Case, Versions, check, delete_topics};
use crate::harness::eventually;
use crate::harness::requests::{Topic, text};

const COMMIT_VERSIONS: Versions = 2..=10;
const FETCH_VERSIONS: Versions = 1..=10;

impl Summary for OffsetCommitResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.topics.iter().flat_map(|topic| {
            let name = names.topic(&topic.name, topic.topic_id);
            let partitions = topic.partitions.iter();
            partitions.map(move |p| format!("{name}/{} {}", p.partition_index, error(p.error_code)))
        }))
    }
}

impl Summary for OffsetFetchResponse {
    fn summary(&self, names: &Names) -> String {
        // The partitions have the same fields before and from v8, in different types.
        macro_rules! partitions {
            ($name:expr, $topic:expr) => {
                $topic.partitions.iter().map(|p| {
                    let (offset, epoch) = (p.committed_offset, p.committed_leader_epoch);
                    let metadata = p.metadata.as_ref().map_or("null".into(), |m| names.of(m));
                    let details = format!("offset={offset} epoch={epoch} {metadata}");
                    let outcome = unless_error(p.error_code, details);
                    format!("{}/{} {outcome}", $name, p.partition_index)
                })
            };
        }
        if self.groups.is_empty() {
            let found = self.topics.iter();
            let found = found.flat_map(|t| partitions!(names.of(&t.name), t));
            return unless_error(self.error_code, list(found));
        }
        list(self.groups.iter().map(|group| {
            let found = group.topics.iter();
            let found = found.flat_map(|t| partitions!(names.topic(&t.name, t.topic_id), t));
            let outcome = unless_error(group.error_code, list(found));
            format!("{} {outcome}", names.of(&group.group_id))
        }))
    }
}

impl Summary for OffsetDeleteResponse {
    fn summary(&self, names: &Names) -> String {
        let partitions = self.topics.iter().flat_map(|topic| {
            let name = names.of(&topic.name);
            let partitions = topic.partitions.iter();
            partitions.map(move |p| format!("{name}/{} {}", p.partition_index, error(p.error_code)))
        });
        unless_error(self.error_code, list(partitions))
    }
}

/// A commit of each (partition, offset) by no member, as with manual assignment.
pub fn commit(group: &str, topic: &Topic, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(partition, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset)
            .with_committed_metadata(Some("note".into()))
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic])
}

/// A member's commit for partition 0.
pub fn commit_as(group: &str, topic: &Topic, member: &StrBytes, epoch: i32) -> OffsetCommitRequest {
    commit(group, topic, &[(0, 5)])
        .with_member_id(member.clone())
        .with_generation_id_or_member_epoch(epoch)
}

/// Asks for these partitions, or for everything that the group has committed.
pub fn fetch(version: i16, group: &str, wanted: Option<(&Topic, &[i32])>) -> OffsetFetchRequest {
    let request = OffsetFetchRequest::default();
    if version < 8 {
        let topics = wanted.map(|(topic, partitions)| {
            let topic = OffsetFetchRequestTopic::default().with_name(topic.name.clone());
            vec![topic.with_partition_indexes(partitions.to_vec())]
        });
        return request.with_group_id(text(group)).with_topics(topics);
    }
    let topics = wanted.map(|(topic, partitions)| {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id);
        vec![topic.with_partition_indexes(partitions.to_vec())]
    });
    let group = OffsetFetchRequestGroup::default().with_group_id(text(group));
    request.with_groups(vec![group.with_topics(topics)])
}

pub fn note_committed(case: &mut Case, step: &str, group: &str) {
    case.ask_at(7, step, &fetch(7, group, None));
}

pub fn delete(group: &str, topic: &Topic, partitions: &[i32]) -> OffsetDeleteRequest {
    let partitions = partitions
        .iter()
        .map(|&index| OffsetDeleteRequestPartition::default().with_partition_index(index));
    let topic = OffsetDeleteRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect());
    OffsetDeleteRequest::default()
        .with_group_id(text(group))
        .with_topics(vec![topic])
}

#[test]
fn a_commit_needs_no_member_and_the_last_one_counts() {
    check(COMMIT_VERSIONS, |case| {
        let (topic, group) = (case.topic("a", 3, &[]), group(case, "g"));
        case.ask("commit", &commit(&group, &topic, &[(0, 10), (1, 20)]));
        let mut again = commit(&group, &topic, &[(0, 5), (2, 30)]);
        again.topics[0].partitions[0].committed_leader_epoch = 3;
        again.topics[0].partitions[1].committed_metadata = None;
        case.ask("commit again", &again);
        note_committed(case, "committed", &group);
    });
}

#[test]
fn every_committed_partition_has_its_own_outcome() {
    check(COMMIT_VERSIONS, |case| {
        let (topic, missing) = (case.topic("a", 2, &[]), case.missing_topic());
        let group = group(case, "g");
        let mut request = commit(&group, &topic, &[(0, 1), (1, 1), (2, 1)]);
        for (partition, bytes) in request.topics[0].partitions.iter_mut().zip([4096, 4097]) {
            partition.committed_metadata = Some("m".repeat(bytes).into());
        }
        let other = commit(&group, &missing, &[(0, 1)]);
        request.topics.extend(other.topics);
        case.ask("mixed", &request);
        note_committed(case, "committed", &group);
    });
}

#[test]
fn a_member_cannot_commit_to_an_unknown_group() {
    check(COMMIT_VERSIONS, |case| {
        let (topic, group) = (case.topic("a", 1, &[]), group(case, "g"));
        case.ask("commit", &commit_as(&group, &topic, &"stranger".into(), 1));
        note_committed(case, "committed", &group);
    });
}

#[test]
fn a_classic_group_checks_member_and_generation() {
    check(COMMIT_VERSIONS, |case| {
        let (topic, mut first) = (case.topic("a", 1, &[]), stable_group(case));
        let (group, id) = (first.group.clone(), first.id.clone());
        let at = |generation| commit_as(&group, &topic, &id, generation);
        case.ask("no member", &commit(&group, &topic, &[(0, 1)]));
        case.ask("a stranger", &commit_as(&group, &topic, &"x".into(), 1));
        case.ask("an older generation", &at(0));
        case.ask("a newer generation", &at(2));
        note_committed(case, "nothing changed", &group);
        case.ask("stable", &at(1));
        let mut second = Member::new(case, &group, "second");
        let joining = second.start_join(case);
        first.await_rebalance();
        case.ask("while a rebalance is prepared", &at(1));
        first.join(case);
        second.finish_join(case, &joining);
        case.ask("between join and sync", &at(2));
        first.sync(&[]);
        case.ask("the last generation", &at(1));
        case.ask("stable again", &at(2));
        first.leave();
        second.leave();
        case.ask("no member, once empty", &commit(&group, &topic, &[(0, 1)]));
    });
}

#[test]
fn a_missing_offset_is_no_error() {
    check(FETCH_VERSIONS, |case| {
        let (topic, missing) = (case.topic("a", 2, &[]), case.missing_topic());
        let (group, version) = (group(case, "g"), case.version);
        let request = fetch(version, &group, Some((&topic, &[0, 1, 2])));
        case.ask("an unknown group", &request);
        let mut commit = commit(&group, &topic, &[(0, 10)]);
        commit.topics[0].partitions[0].committed_leader_epoch = 3;
        case.connection.call(8, &commit);
        case.ask("one of three", &request);
        case.ask(
            "an unknown topic",
            &fetch(version, &group, Some((&missing, &[0]))),
        );
        if version >= 7 {
            case.ask("stable only", &request.with_require_stable(true));
        }
    });
}

#[test]
fn a_null_list_means_every_topic() {
    check(2..=10, |case| {
        let group = group(case, "g");
        case.ask("an unknown group", &fetch(case.version, &group, None));
        for name in ["a", "b"] {
            let topic = case.topic(name, 2, &[]);
            case.connection.call(8, &commit(&group, &topic, &[(1, 7)]));
        }
        case.ask("two topics", &fetch(case.version, &group, None));
    });
}

#[test]
fn fetches_several_groups_at_once() {
    check(8..=10, |case| {
        let topic = case.topic("a", 1, &[]);
        let mut request = OffsetFetchRequest::default();
        for (name, offset) in [("g", 1), ("h", 2), ("i", 3)] {
            let group = group(case, name);
            case.connection
                .call(8, &commit(&group, &topic, &[(0, offset)]));
            request.groups.extend(fetch(8, &group, None).groups);
        }
        case.ask("three groups", &request);
    });
}

#[test]
fn deleting_a_topic_deletes_its_offsets() {
    check(7..=7, |case| {
        let (a, b) = (case.topic("a", 1, &[]), case.topic("b", 1, &[]));
        let group = group(case, "g");
        case.call(&commit(&group, &a, &[(0, 1)]));
        case.call(&commit(&group, &b, &[(0, 2)]));
        delete_topics::delete(case, &a);
        eventually("the offsets to go", || {
            (case.call(&fetch(7, &group, None)).topics.len() < 2).then_some(())
        });
        note_committed(case, "committed", &group);
    });
}

#[test]
fn deletes_offsets() {
    check(0..=0, |case| {
        let (topic, missing) = (case.topic("a", 3, &[]), case.missing_topic());
        let group = group(case, "g");
        case.ask("an unknown group", &delete(&group, &topic, &[0]));
        case.ask("an empty group id", &delete("", &topic, &[0]));
        case.connection
            .call(8, &commit(&group, &topic, &[(0, 1), (1, 2)]));
        case.ask("delete", &delete(&group, &topic, &[0, 2, 3]));
        case.ask("an unknown topic", &delete(&group, &missing, &[0]));
        note_committed(case, "committed", &group);
    });
}

#[test]
fn keeps_the_offsets_of_subscribed_topics() {
    check(0..=0, |case| {
        let (read, other) = (case.topic("read", 1, &[]), case.topic("other", 1, &[]));
        let group = group(case, "g");
        let mut member = Member::new(case, &group, "first").consuming(&read);
        member.join(case);
        case.ask("subscribed", &delete(&group, &read, &[0]));
        case.ask("not subscribed", &delete(&group, &other, &[0]));
        let mut connector = Member::new(case, &case.name("h"), "connector");
        connector.join(case);
        case.ask(
            "another protocol type",
            &delete(&connector.group, &other, &[0]),
        );
    });
}
