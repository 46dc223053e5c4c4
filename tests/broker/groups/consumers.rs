//! What librdkafka's consumers see of their group, under both protocols.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::NO_DELAY;
use crate::conformance::create_partitions;
use crate::harness::clients::{Placed, Writer, consumer};
use crate::harness::requests::{Topic, text};
use crate::harness::{Broker, Connection, Record, cores, eventually};

const TOPIC: &str = "readings";
const CLASSIC: &[(&str, &str)] = &[
    ("heartbeat.interval.ms", "100"),
    ("session.timeout.ms", "20000"),
];
const KIP_848: &[(&str, &str)] = &[("group.protocol", "consumer")];
const REFRESH: (&str, &str) = ("topic.metadata.refresh.interval.ms", "200");

type Settings<'a> = &'a [(&'a str, &'a str)];
type Places = BTreeSet<(i32, i64)>;

/// Makes a test of a scenario for each protocol.
macro_rules! under_both_protocols {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[test]
            fn classic() {
                super::$scenario(super::CLASSIC);
            }

            #[test]
            fn kip_848() {
                super::$scenario(super::KIP_848);
            }
        }
    )*};
}

under_both_protocols! {
    commits_survive_a_kill_and_a_change_of_cores,
    six_members_follow_a_topic_from_3_to_12_partitions,
    extra_members_stay_idle_and_each_group_gets_everything,
    a_member_that_stops_polling_loses_its_partitions,
}

struct Member {
    consumer: BaseConsumer,
    read: Places,
}

impl Member {
    fn join(broker: &Broker, group: &str, settings: Settings) -> Self {
        let own = [
            ("group.id", group),
            ("auto.offset.reset", "earliest"),
            ("enable.partition.eof", "false"),
            ("fetch.wait.max.ms", "100"),
            REFRESH,
        ];
        let consumer = consumer(broker.address(), &[&own, settings].concat());
        consumer.subscribe(&[TOPIC]).unwrap();
        Self {
            consumer,
            read: Places::new(),
        }
    }

    fn poll(&mut self) {
        while let Some(event) = self.consumer.poll(Duration::ZERO) {
            match event {
                Ok(message) => drop(self.read.insert(place(&Placed::from(&message)))),
                Err(KafkaError::MessageConsumption(RDKafkaErrorCode::PollExceeded)) => {}
                Err(error) => panic!("the consumer failed: {error}"),
            }
        }
    }

    fn partitions(&self) -> Vec<i32> {
        let assignment = self.consumer.assignment().unwrap();
        assignment
            .elements()
            .iter()
            .map(|it| it.partition())
            .collect()
    }
}

fn place(placed: &Placed) -> (i32, i64) {
    (placed.partition, placed.offset)
}

fn start(partitions: i32, settings: Settings) -> (Broker, Topic) {
    let quick = [
        NO_DELAY,
        ("group.min.session.timeout.ms", "1000"),
        ("group.consumer.min.heartbeat.interval.ms", "100"),
        ("group.consumer.heartbeat.interval.ms", "100"),
    ];
    let broker = Broker::start(&[&quick, settings].concat());
    let topic = broker.connect().create_topic(TOPIC, partitions, &[]);
    (broker, topic)
}

fn send(writer: &mut Writer, number: usize) {
    writer.send(
        TOPIC,
        None,
        Record::new("reading").keyed(format!("device-{number}")),
    );
}

fn write(broker: &Broker, count: usize) -> Places {
    let mut writer = Writer::new(broker.address(), &[]);
    (0..count).for_each(|number| send(&mut writer, number));
    writer.flush().iter().map(place).collect()
}

fn poll_until(members: &mut [Member], what: &str, mut done: impl FnMut(&[Member]) -> bool) {
    eventually(what, || {
        members.iter_mut().for_each(Member::poll);
        done(members).then_some(())
    });
}

/// Whether the members hold so many partitions, in any order, and no two of them the same one.
fn hold(members: &[Member], counts: &[usize]) -> bool {
    let mut held: Vec<_> = members.iter().map(Member::partitions).collect();
    held.sort_by_key(Vec::len);
    let distinct: BTreeSet<_> = held.iter().flatten().collect();
    held.iter().map(Vec::len).eq(counts.iter().copied())
        && distinct.len() == counts.iter().sum::<usize>()
}

/// An idle member cannot tell by itself whether it has joined.
fn is_stable(connection: &mut Connection, group: &str, size: usize) -> bool {
    let classic = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
    let classic = connection.call(5, &classic).groups.remove(0);
    let newer = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
    let newer = connection.call(1, &newer).groups.remove(0);
    [
        (classic.group_state, classic.members.len()),
        (newer.group_state, newer.members.len()),
    ]
    .contains(&("Stable".into(), size))
}

fn await_records(members: &mut [Member], expected: &Places) {
    let read = |members: &[Member]| {
        members
            .iter()
            .flat_map(|it| &it.read)
            .copied()
            .collect::<Places>()
    };
    poll_until(members, "every record", |members| {
        read(members).is_superset(expected)
    });
    assert!(
        read(members) == *expected,
        "records were read that should not be"
    );
}

fn commits_survive_a_kill_and_a_change_of_cores(protocol: Settings) {
    let (mut broker, _) = start(4, &[]);
    for shards in [3, 1, 2] {
        let written = write(&broker, 200);
        let mut members = [Member::join(&broker, "g", protocol)];
        await_records(&mut members, &written);
        members[0]
            .consumer
            .commit_consumer_state(CommitMode::Sync)
            .unwrap();
        drop(members);
        broker.kill();
        broker.restart(&[("cores", &cores(shards))]);
    }
}

fn six_members_follow_a_topic_from_3_to_12_partitions(protocol: Settings) {
    let (broker, topic) = start(3, &[]);
    let committing = [protocol, &[("enable.auto.commit", "true")]].concat();
    let mut members = [(); 6].map(|()| Member::join(&broker, "g", &committing));
    let (mut writer, mut sent) = (Writer::new(broker.address(), &[REFRESH]), 0);
    let mut keep_writing = |writer: &mut Writer| {
        sent += 1;
        send(writer, sent);
    };
    poll_until(&mut members, "three busy members", |members| {
        keep_writing(&mut writer);
        hold(members, &[0, 0, 0, 1, 1, 1])
    });
    let grown = broker
        .connect()
        .call(3, &create_partitions::request(&[(&topic, 12)]));
    assert_eq!(grown.results[0].error_code, 0);
    poll_until(&mut members, "records in all 12 partitions", |members| {
        keep_writing(&mut writer);
        let used: BTreeSet<_> = writer
            .acknowledged()
            .iter()
            .map(|it| it.partition)
            .collect();
        used.len() == 12 && hold(members, &[2; 6])
    });
    await_records(&mut members, &writer.flush().iter().map(place).collect());
    assert!(hold(&members, &[2; 6]));
}

fn extra_members_stay_idle_and_each_group_gets_everything(protocol: Settings) {
    let (broker, _) = start(2, &[]);
    let mut members = ["a", "a", "a", "a", "b"].map(|group| Member::join(&broker, group, protocol));
    let mut connection = broker.connect();
    poll_until(&mut members, "settled groups", |members| {
        is_stable(&mut connection, "a", 4)
            && hold(&members[..4], &[0, 0, 1, 1])
            && hold(&members[4..], &[2])
    });
    let written = write(&broker, 200);
    let (crowded, single) = members.split_at_mut(4);
    await_records(crowded, &written);
    await_records(single, &written);
    let counts = crowded.iter().map(|member| member.read.len());
    assert_eq!(counts.clone().filter(|count| *count == 0).count(), 2);
    assert_eq!(counts.sum::<usize>(), written.len());
}

fn a_member_that_stops_polling_loses_its_partitions(protocol: Settings) {
    // Under KIP-848 librdkafka does not leave. It stops its heartbeats, and the session ends.
    let short_session = [
        ("group.consumer.min.session.timeout.ms", "3000"),
        ("group.consumer.session.timeout.ms", "3000"),
    ];
    let (broker, _) = start(2, &short_session);
    let mut impatient = [protocol, &[("max.poll.interval.ms", "3000")]].concat();
    // librdkafka wants a session no longer than the poll interval.
    if protocol == CLASSIC {
        impatient.push(("session.timeout.ms", "3000"));
    }
    let mut members = [protocol, &impatient].map(|it| Member::join(&broker, "g", it));
    poll_until(&mut members, "a partition each", |members| {
        hold(members, &[1, 1])
    });
    let written = write(&broker, 200);
    await_records(&mut members[..1], &written);
    assert!(hold(&members[..1], &[2]));
    poll_until(&mut members, "its return", |members| hold(members, &[1, 1]));
}
