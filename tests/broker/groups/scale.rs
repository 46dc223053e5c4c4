//! Measures what many groups and large groups cost the broker. `scripts/group-scale` runs it.

use std::time::Duration;
use std::{fs, thread};

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, OffsetCommitRequest};
use kafka_protocol::protocol::Request;

use super::{SESSION_MS, create_offsets_topic, heartbeat, join, sync};
use crate::conformance::offsets::commit;
use crate::harness::requests::{Topic, text};
use crate::harness::{Broker, Connection, status_number};

/// Members of different groups share this many connections.
const MIN_CONNECTIONS: usize = 50;
const PARTITIONS_PER_MEMBER: usize = 2;
/// Commits and heartbeats are repeated until there are this many, to even out noise.
const REQUESTS: usize = 10_000;
/// The broker assigns at most this often for one group.
const ASSIGNMENT_INTERVAL: Duration = Duration::from_secs(1);

struct Run {
    broker: Broker,
    connections: Vec<Connection>,
    topic: Topic,
    /// The group of each member.
    groups: Vec<String>,
}

/// The broker's microseconds of CPU for one member's join, one commit and one heartbeat.
type Costs = [f64; 3];

#[test]
#[ignore = "a measurement"]
fn measure() {
    println!(
        "\n| Protocol | Groups | Members each | Join, µs a member | Commit, µs | Heartbeat, µs | Added memory, MiB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let protocols = [
        ("classic", Run::classic as fn(&mut Run) -> Costs),
        ("consumer", Run::consumer),
    ];
    for (protocol, drive) in protocols {
        for (groups, size) in [(1_000, 1), (10_000, 1), (1, 50), (1, 500)] {
            let mut run = Run::start(groups, size);
            let before = run.resident_mib();
            let [join, commit, heartbeat] = drive(&mut run);
            let memory = run.resident_mib() - before;
            println!(
                "| {protocol} | {groups} | {size} | {join:.0} | {commit:.0} | {heartbeat:.0} | {memory:.1} |"
            );
        }
    }
}

impl Run {
    fn start(groups: usize, size: usize) -> Self {
        let session = SESSION_MS.to_string();
        let broker = Broker::start(&[
            (
                "group.initial.rebalance.delay.ms",
                if size > 1 { "1000" } else { "0" },
            ),
            ("group.consumer.session.timeout.ms", &session),
            ("group.consumer.max.session.timeout.ms", &session),
        ]);
        let topic = broker
            .connect()
            .create_topic("t", (size * PARTITIONS_PER_MEMBER) as i32, &[]);
        let mut connections: Vec<_> = (0..size.max(MIN_CONNECTIONS))
            .map(|_| broker.connect())
            .collect();
        connections.iter_mut().for_each(create_offsets_topic);
        let groups = (0..groups * size).map(|member| format!("group-{}", member / size));
        Self {
            broker,
            connections,
            topic,
            groups: groups.collect(),
        }
    }

    fn classic(&mut self) -> Costs {
        let started = self.cpu_us();
        let joins: Vec<_> = self.groups.iter().map(|group| join(group, 32)).collect();
        let joined = self.exchange(3, &joins);
        assert!(joined.iter().all(|it| it.generation_id == 1));
        let groups = self.groups.clone();
        let members = || groups.iter().zip(&joined);
        let syncs: Vec<_> = members().map(|(group, it)| sync(group, it)).collect();
        assert!(
            self.exchange(3, &syncs)
                .iter()
                .all(|it| !it.assignment.is_empty())
        );
        let join_us = (self.cpu_us() - started) / groups.len() as f64;

        let commits = members().map(|(group, it)| {
            commit(group, &self.topic, &[(0, 1), (1, 1)])
                .with_member_id(it.member_id.clone())
                .with_generation_id_or_member_epoch(it.generation_id)
        });
        let commit_us = self.commit_us(commits.collect());
        let beats: Vec<_> = members().map(|(group, it)| heartbeat(group, it)).collect();
        [
            join_us,
            commit_us,
            self.cost_us(4, &beats, |it| it.error_code),
        ]
    }

    fn consumer(&mut self) -> Costs {
        let started = self.cpu_us();
        let joins = self.groups.iter().enumerate().map(|(member, group)| {
            ConsumerGroupHeartbeatRequest::default()
                .with_group_id(text(group))
                .with_member_id(text(&format!("member-{member}")))
                .with_rebalance_timeout_ms(SESSION_MS)
                .with_subscribed_topic_names(Some(vec![self.topic.name.clone()]))
                .with_topic_partitions(Some(Vec::new()))
        });
        let mut beats: Vec<_> = joins.collect();
        let mut rounds = 0;
        while self.reconcile(&mut beats) {
            rounds += 1;
            assert!(rounds < 20, "the groups do not settle");
            thread::sleep(ASSIGNMENT_INTERVAL);
        }
        let join_us = (self.cpu_us() - started) / beats.len() as f64;

        let commits = beats.iter().map(|beat| {
            let offsets: Vec<_> = owned(beat).map(|partition| (partition, 1)).collect();
            commit(&beat.group_id, &self.topic, &offsets)
                .with_member_id(beat.member_id.clone())
                .with_generation_id_or_member_epoch(beat.member_epoch)
        });
        let commit_us = self.commit_us(commits.collect());
        beats
            .iter_mut()
            .for_each(|beat| beat.topic_partitions = None);
        [
            join_us,
            commit_us,
            self.cost_us(1, &beats, |it| it.error_code),
        ]
    }

    /// Sends each heartbeat and makes the next one from its reply. False once all have their share.
    fn reconcile(&mut self, beats: &mut [ConsumerGroupHeartbeatRequest]) -> bool {
        let mut unsettled = false;
        for (reply, beat) in self.exchange(1, beats).into_iter().zip(beats) {
            assert_eq!(reply.error_code, 0, "{:?}", reply.error_message);
            unsettled |= beat.member_epoch != reply.member_epoch
                || owned(beat).count() != PARTITIONS_PER_MEMBER;
            beat.member_epoch = reply.member_epoch;
            (beat.rebalance_timeout_ms, beat.subscribed_topic_names) = (-1, None);
            if let Some(assignment) = reply.assignment {
                let topics = assignment.topic_partitions.into_iter().map(|it| {
                    TopicPartitions::default()
                        .with_topic_id(it.topic_id)
                        .with_partitions(it.partitions)
                });
                beat.topic_partitions = Some(topics.collect());
            }
        }
        unsettled
    }

    fn commit_us(&mut self, commits: Vec<OffsetCommitRequest>) -> f64 {
        self.cost_us(9, &commits, |it| it.topics[0].partitions[0].error_code)
    }

    fn cost_us<R: Request>(
        &mut self,
        version: i16,
        requests: &[R],
        error_code: fn(&R::Response) -> i16,
    ) -> f64 {
        let (started, rounds) = (self.cpu_us(), REQUESTS.div_ceil(requests.len()));
        for _ in 0..rounds {
            assert!(
                self.exchange(version, requests)
                    .iter()
                    .all(|it| error_code(it) == 0)
            );
        }
        (self.cpu_us() - started) / (rounds * requests.len()) as f64
    }

    /// With one request under way on each connection.
    fn exchange<R: Request>(&mut self, version: i16, requests: &[R]) -> Vec<R::Response> {
        let mut replies = Vec::new();
        for wave in requests.chunks(self.connections.len()) {
            let sending = self.connections.iter_mut().zip(wave);
            let pending: Vec<_> = sending
                .map(|(to, request)| to.send(version, request))
                .collect();
            let waiting = self.connections.iter_mut().zip(&pending);
            replies.extend(waiting.map(|(from, pending)| from.receive(pending).unwrap()));
        }
        replies
    }

    /// Of the threads that are alive. The process's own total counts in steps of 10 ms.
    fn cpu_us(&self) -> f64 {
        let threads = fs::read_dir(self.broker.proc_dir().join("task")).unwrap();
        let stats = threads
            .flatten()
            .flat_map(|it| fs::read_to_string(it.path().join("schedstat")));
        stats.map(|line| first_number(&line) / 1e3).sum()
    }

    fn resident_mib(&self) -> f64 {
        status_number(&self.broker.proc_dir(), "VmRSS") as f64 / 1024.0
    }
}

fn owned(beat: &ConsumerGroupHeartbeatRequest) -> impl Iterator<Item = i32> {
    let topics = beat.topic_partitions.iter().flatten();
    topics.flat_map(|topic| topic.partitions.iter().copied())
}

fn first_number(text: &str) -> f64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}
