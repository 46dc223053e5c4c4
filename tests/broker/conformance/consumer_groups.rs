//! The consumer group protocol (KIP-848). Brokers may count epochs differently and assign after a
//! delay, so the cases send heartbeats until something holds and never compare an epoch's value.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::classic_groups::{self, stable_group};
use super::coordinators::group;
use super::summary::{Names, Summary, list, unless_error};
use super::{Case, Versions, check, create_partitions, offsets};
use crate::harness::eventually;
use crate::harness::requests::{TIMEOUT_MS, Topic, text};

const VERSIONS: Versions = 0..=1;

impl Summary for ConsumerGroupHeartbeatResponse {
    fn summary(&self, _: &Names) -> String {
        let details = match self.member_epoch {
            1.. => format!("member, interval={}", self.heartbeat_interval_ms),
            epoch => format!("epoch={epoch}"),
        };
        unless_error(self.error_code, details)
    }
}

impl Summary for ConsumerGroupDescribeResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.groups.iter().map(|group| {
            let members = group.members.iter().map(|member| {
                let subscribed = member.subscribed_topic_names.iter().map(|n| names.of(n));
                let assigned = member.assignment.topic_partitions.iter().map(|topic| {
                    let (name, id) = (names.of(&topic.topic_name), names.id(topic.topic_id));
                    format!("{name} id={id} partitions={}", topic.partitions.len())
                });
                format!(
                    "{} instance={:?} client={}@{} type={} subscribed={} assigned={}",
                    names.id(&member.member_id),
                    member.instance_id,
                    member.client_id,
                    member.client_host,
                    member.member_type,
                    list(subscribed),
                    list(assigned),
                )
            });
            let (state, assignor) = (&group.group_state, &group.assignor_name);
            let details = format!("{state} assignor={assignor} {}", list(members));
            let outcome = unless_error(group.error_code, details);
            format!("{} {outcome}", names.of(&group.group_id))
        }))
    }
}

pub struct Consumer {
    pub group: String,
    id: StrBytes,
    epoch: i32,
    /// What the broker last assigned.
    assigned: Vec<(Uuid, i32)>,
    version: i16,
}

impl Consumer {
    /// The only member, `first`, of a new group `g`, holding all the partitions of `topic`.
    pub fn alone(case: &mut Case, version: i16, topic: &Topic, partitions: usize) -> Self {
        let group = group(case, "g");
        let mut consumer = Self::join(case, version, "first", joining(&group, topic));
        consumer.acquire(case, partitions);
        consumer
    }

    fn join(
        case: &mut Case,
        version: i16,
        word: &str,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Self {
        let mut consumer = Self {
            group: request.group_id.to_string(),
            id: request.member_id.clone(),
            epoch: 0,
            assigned: Vec::new(),
            version,
        };
        case.names.alias(&consumer.id, word);
        consumer.send(case, &request);
        consumer
    }

    /// A heartbeat in which every field says "unchanged".
    fn heartbeat(&self) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_member_epoch(self.epoch)
    }

    /// A heartbeat that reports owning exactly what is assigned.
    fn acknowledgement(&self) -> ConsumerGroupHeartbeatRequest {
        let topics = self.assigned.chunk_by(|a, b| a.0 == b.0).map(|topic| {
            TopicPartitions::default()
                .with_topic_id(topic[0].0)
                .with_partitions(topic.iter().map(|&(_, partition)| partition).collect())
        });
        self.heartbeat()
            .with_topic_partitions(Some(topics.collect()))
    }

    fn send(&mut self, case: &mut Case, request: &ConsumerGroupHeartbeatRequest) {
        let reply = case.connection.call(self.version, request);
        assert_eq!(reply.error_code, 0, "{:?}", reply.error_message);
        self.epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.iter();
            let pairs = topics.flat_map(|t| t.partitions.iter().map(|&p| (t.topic_id, p)));
            self.assigned = pairs.collect();
        }
    }

    /// Sends heartbeats until `count` partitions are assigned, and gives up nothing meanwhile.
    fn await_assignment(&mut self, case: &mut Case, count: usize) {
        eventually(&format!("{count} partitions"), || {
            self.send(case, &self.heartbeat());
            (self.assigned.len() == count).then_some(())
        });
    }

    fn acquire(&mut self, case: &mut Case, count: usize) {
        self.await_assignment(case, count);
        self.send(case, &self.acknowledgement());
    }

    pub fn leave(&mut self, case: &mut Case) {
        self.send(case, &self.heartbeat().with_member_epoch(-1));
    }
}

fn joining(group: &str, topic: &Topic) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(group))
        .with_member_id(Uuid::new_v4().to_string().into())
        .with_rebalance_timeout_ms(2 * TIMEOUT_MS)
        .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
        .with_topic_partitions(Some(Vec::new()))
}

fn describe(case: &mut Case, step: &str, group: &str) {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
    case.ask(step, &request);
}

fn note_assigned(case: &mut Case, step: &str, consumers: &[&Consumer]) {
    let all = consumers.iter().flat_map(|consumer| &consumer.assigned);
    let all = all.map(|(topic, partition)| format!("{}/{partition}", case.names.id(topic)));
    case.note(step, list(all));
}

#[test]
fn a_member_joins_gets_everything_and_leaves() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 3, &[]);
        let first = Consumer::alone(case, case.version, &topic, 3);
        note_assigned(case, "assigned", &[&first]);
        let reply = case.ask("no news", &first.heartbeat()).unwrap();
        case.note("repeats the assignment", reply.assignment.is_some());
        describe(case, "described", &first.group);
        case.ask("leave", &first.heartbeat().with_member_epoch(-1));
        case.ask("after leaving", &first.heartbeat());
        describe(case, "described again", &first.group);
    });
}

#[test]
fn the_broker_makes_the_member_id_only_at_v0() {
    check(VERSIONS, |case| {
        let (topic, group) = (case.topic("a", 1, &[]), group(case, "g"));
        let request = joining(&group, &topic).with_member_id(StrBytes::new());
        let id = case.ask("no id", &request).unwrap().member_id;
        case.note("was given one", id.is_some_and(|id| !id.is_empty()));
    });
}

#[test]
fn a_partition_moves_only_after_its_owner_gives_it_up() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 4, &[]);
        let mut first = Consumer::alone(case, case.version, &topic, 4);
        let mut second =
            Consumer::join(case, case.version, "second", joining(&first.group, &topic));
        let before = first.epoch;
        first.await_assignment(case, 2);
        case.note("the owner's epoch waits", first.epoch == before);
        second.send(case, &second.heartbeat());
        note_assigned(case, "the newcomer meanwhile", &[&second]);
        describe(case, "meanwhile", &first.group);
        first.send(case, &first.acknowledgement());
        case.note("the owner's epoch moves on", first.epoch > before);
        second.acquire(case, 2);
        note_assigned(case, "both", &[&first, &second]);
        describe(case, "settled", &first.group);
        first.leave(case);
        second.acquire(case, 4);
        note_assigned(case, "the one left", &[&second]);
    });
}

#[test]
fn a_wrong_epoch_is_fenced_unless_a_reply_was_lost() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let mut first = Consumer::alone(case, case.version, &topic, 1);
        let (previous, stale) = (first.heartbeat(), first.acknowledgement());
        create_partitions::grow(case, &topic, 2);
        first.await_assignment(case, 2);
        case.ask("the previous epoch with its partitions", &stale);
        case.ask("the previous epoch without", &previous);
        let ahead = first.acknowledgement().with_member_epoch(first.epoch + 1);
        case.ask("a later epoch", &ahead);
        case.ask(
            "an unknown member",
            &first.heartbeat().with_member_id("x".into()),
        );
        let rejoin = joining(&first.group, &topic).with_member_id(first.id);
        case.ask("epoch 0", &rejoin);
    });
}

#[test]
fn refuses_bad_heartbeats() {
    check(VERSIONS, |case| {
        let (topic, group) = (case.topic("a", 1, &[]), group(case, "g"));
        let good = || joining(&group, &topic);
        let owned = vec![TopicPartitions::default().with_topic_id(topic.id)];
        for (step, request) in [
            ("unknown group", good().with_member_epoch(1)),
            ("empty group id", good().with_group_id(text(""))),
            ("no subscription", good().with_subscribed_topic_names(None)),
            ("no rebalance timeout", good().with_rebalance_timeout_ms(-1)),
            ("null partitions", good().with_topic_partitions(None)),
            (
                "joins with partitions",
                good().with_topic_partitions(Some(owned)),
            ),
            (
                "empty instance id",
                good().with_instance_id(Some("".into())),
            ),
            ("empty rack", good().with_rack_id(Some("".into()))),
            (
                "unknown assignor",
                good().with_server_assignor(Some("x".into())),
            ),
            ("pause without an instance id", good().with_member_epoch(-2)),
            ("epoch -3", good().with_member_epoch(-3)),
        ] {
            case.ask(step, &request);
        }
        describe(case, "nothing was made", &group);
    });
}

#[test]
fn the_range_assignor_keeps_equal_partitions_together() {
    check(VERSIONS, |case| {
        let (a, b) = (case.topic("a", 2, &[]), case.topic("b", 2, &[]));
        let group = group(case, "g");
        let join = |case: &mut Case, word| {
            let request = joining(&group, &a)
                .with_subscribed_topic_names(Some(vec![a.name.clone(), b.name.clone()]))
                .with_server_assignor(Some("range".into()));
            Consumer::join(case, case.version, word, request)
        };
        let (mut first, mut second) = (join(case, "first"), join(case, "second"));
        first.acquire(case, 2);
        second.acquire(case, 2);
        case.note("same number", first.assigned[0].1 == first.assigned[1].1);
        describe(case, "described", &group);
    });
}

#[test]
fn subscribes_by_pattern() {
    check(1..=1, |case| {
        let (topic, group) = (case.topic("in-a", 1, &[]), group(case, "g"));
        case.topic("in-b", 1, &[]);
        case.topic("in-ab", 1, &[]);
        let by = |pattern: String| {
            joining(&group, &topic)
                .with_subscribed_topic_names(Some(Vec::new()))
                .with_subscribed_topic_regex(Some(pattern.into()))
        };
        case.ask("a bad pattern", &by("[".into()));
        let mut first = Consumer::join(case, 1, "first", by(case.name("in-.")));
        first.acquire(case, 2);
        note_assigned(case, "whole names match", &[&first]);
    });
}

#[test]
fn a_static_member_pauses_and_returns() {
    check(VERSIONS, |case| {
        let (topic, group) = (case.topic("a", 2, &[]), group(case, "g"));
        let instance = || joining(&group, &topic).with_instance_id(Some("i".into()));
        let mut old = Consumer::join(case, case.version, "old", instance());
        old.acquire(case, 2);
        case.ask("the instance id is in use", &instance());
        let heartbeat = old.heartbeat().with_instance_id(Some("i".into()));
        case.ask("pause", &heartbeat.clone().with_member_epoch(-2));
        let new = Consumer::join(case, case.version, "new", instance());
        note_assigned(case, "at once on return", &[&new]);
        case.ask("the old member id", &heartbeat);
    });
}

#[test]
fn commits_need_v9_and_the_members_epoch() {
    check(8..=10, |case| {
        let topic = case.topic("a", 1, &[]);
        let mut first = Consumer::alone(case, 1, &topic, 1);
        let (group, id, earlier) = (first.group.clone(), first.id.clone(), first.epoch);
        let at = |epoch| offsets::commit_as(&group, &topic, &id, epoch);
        case.ask("current", &at(earlier));
        case.ask("later", &at(earlier + 1));
        case.ask("a stranger", &at(earlier).with_member_id("x".into()));
        case.ask("no member", &offsets::commit(&group, &topic, &[(0, 1)]));
        create_partitions::grow(case, &topic, 2);
        first.acquire(case, 2);
        case.ask("earlier, for a partition held since", &at(earlier));
        let mut for_new = at(earlier);
        for_new.topics[0].partitions[0].partition_index = 1;
        case.ask("earlier, for a newer partition", &for_new);
    });
}

#[test]
fn offset_fetch_checks_a_member_that_names_itself() {
    check(9..=10, |case| {
        let topic = case.topic("a", 1, &[]);
        let first = Consumer::alone(case, 1, &topic, 1);
        for (step, id, epoch) in [
            ("no member", None, -1),
            ("current", Some(first.id.clone()), first.epoch),
            ("wrong epoch", Some(first.id.clone()), first.epoch + 1),
            ("a stranger", Some("x".into()), first.epoch),
        ] {
            let mut request = offsets::fetch(9, &first.group, Some((&topic, &[0])));
            (request.groups[0].member_id, request.groups[0].member_epoch) = (id, epoch);
            case.ask(step, &request);
        }
        case.ask_at(
            0,
            "deleting offsets",
            &offsets::delete(&first.group, &topic, &[0]),
        );
    });
}

#[test]
fn a_group_of_another_type_is_not_found() {
    check(VERSIONS, |case| {
        let (topic, mut classic) = (case.topic("a", 1, &[]), stable_group(case));
        describe(case, "described", &classic.group);
        describe(case, "an empty group id", "");
        case.ask("join", &joining(&classic.group, &topic));
        classic.leave();
        case.ask("join once it is empty", &joining(&classic.group, &topic));
    });
}

#[test]
fn a_classic_member_joins_a_consumer_group_and_outlives_it() {
    check(1..=1, |case| {
        let topic = case.topic("a", 2, &[]);
        let mut first = Consumer::alone(case, 1, &topic, 2);
        let mut classic =
            classic_groups::Member::new(case, &first.group, "classic").consuming(&topic);
        let joined = classic.join(case);
        case.note("joined", unless_error(joined.error_code, "ok"));
        case.note("must assign", joined.leader == classic.id);
        first.acquire(case, 1);
        classic.join(case);
        case.note("synced", unless_error(classic.sync(&[]).error_code, "ok"));
        describe(case, "mixed", &first.group);
        first.leave(case);
        describe(case, "described afterwards", &first.group);
    });
}
