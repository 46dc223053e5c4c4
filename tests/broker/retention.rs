//! Segments roll, expire and are compacted.

use std::fs;

use crate::harness::batch::now_ms;
use crate::harness::requests::{EARLIEST, Topic};
use crate::harness::{Batch, Broker, Codec, Connection, Record, eventually};

const EAGER: &[(&str, &str)] = &[
    ("log.retention.check.interval.ms", "50"),
    ("log.cleaner.backoff.ms", "50"),
];
const MIB: usize = 1 << 20;
const HOUR_MS: i64 = 3_600_000;

/// The base offsets of the partition's segment files, once nothing waits to be freed.
fn segments(broker: &Broker) -> Option<Vec<i64>> {
    let data = broker.data_dir();
    let names = fs::read_dir(data.join("topic-0")).ok()?;
    let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut bases = Vec::from_iter(names.filter_map(|it| it.strip_suffix(".log")?.parse().ok()));
    bases.sort();
    let mut trash = fs::read_dir(data.join("deleted")).unwrap();
    trash.next().is_none().then_some(bases)
}

fn await_segments(broker: &Broker, bases: &[i64]) {
    eventually(&format!("segments {bases:?}"), || {
        segments(broker).filter(|found| found == bases)
    });
}

fn start_offset(connection: &mut Connection, topic: &Topic) -> i64 {
    let reply = connection.call(7, &topic.list_offsets(&[(0, EARLIEST)]));
    reply.topics[0].partitions[0].offset
}

/// Two of these fill a segment of 1 MiB.
fn large(timestamp: i64) -> Batch {
    Batch::new(&[Record::new(vec![7; MIB * 2 / 5]).at(timestamp)])
}

#[test]
fn segments_roll_by_size_and_by_age() {
    let mut broker = Broker::start(&[]);
    let mut connection = broker.connect();
    let settings = [("segment.bytes", "1048576"), ("segment.ms", "60000")];
    let topic = connection.create_topic("topic", 1, &settings);
    let start = now_ms() - HOUR_MS;
    for _ in 0..3 {
        connection.append(&topic, 0, &large(start));
    }
    for age in [60_000, 60_001, 60_002] {
        connection.append(&topic, 0, &Batch::new(&[Record::new("x").at(start + age)]));
    }
    broker.stop();
    assert_eq!(segments(&broker).unwrap(), [0, 2, 4]);
}

#[test]
fn segments_roll_when_their_index_is_full() {
    let mut broker = Broker::start(&[]);
    let mut connection = broker.connect();
    // A header of 8 bytes and four entries of 24. Each batch after a segment's first has one.
    let topic = connection.create_topic("topic", 1, &[("segment.index.bytes", "104")]);
    for _ in 0..11 {
        connection.append(&topic, 0, &large(now_ms()));
    }
    broker.stop();
    assert_eq!(segments(&broker).unwrap(), [0, 5, 10]);
}

#[test]
fn jitter_rolls_segments_before_their_age() {
    let mut broker = Broker::start(&[]);
    let mut connection = broker.connect();
    let age_ms: i64 = 1_000_000_000_000;
    let age = age_ms.to_string();
    let settings = [
        ("segment.ms", &*age),
        ("segment.jitter.ms", &*age),
        ("retention.ms", "-1"),
    ];
    let topic = connection.create_topic("topic", 1, &settings);
    // Exactly `segment.ms` apart, which alone does not roll.
    for time in [0, age_ms] {
        connection.append(&topic, 0, &Batch::new(&[Record::new("x").at(time)]));
    }
    broker.stop();
    assert_eq!(segments(&broker).unwrap(), [0, 1]);
}

#[test]
fn retention_by_size_frees_the_oldest_segments_for_good() {
    let mut broker = Broker::start(EAGER);
    let mut connection = broker.connect();
    let settings = [("segment.bytes", "1048576"), ("retention.bytes", "1048576")];
    let topic = connection.create_topic("topic", 1, &settings);
    for _ in 0..9 {
        connection.append(&topic, 0, &large(now_ms()));
    }
    await_segments(&broker, &[6, 8]);

    broker.kill();
    broker.restart(&[("log.retention.check.interval.ms", "3600000")]);
    let mut connection = broker.connect();
    assert_eq!(start_offset(&mut connection, &topic), 6);
    assert_eq!(connection.read_batches(&topic, 0, 6).len(), 3);
    let reply = connection.call(12, &topic.fetch(&[(0, 5)]));
    assert_eq!(reply.responses[0].partitions[0].error_code, 1);
}

#[test]
fn retention_by_time_spares_what_is_young() {
    let broker = Broker::start(EAGER);
    let mut connection = broker.connect();
    let settings = [("segment.bytes", "1048576"), ("retention.ms", "3600000")];
    let topic = connection.create_topic("topic", 1, &settings);
    let (now, old) = (now_ms(), now_ms() - 2 * HOUR_MS);
    let batch = |times: [i64; 2]| Batch::new(&times.map(|it| Record::new(vec![7; MIB / 3]).at(it)));
    for times in [[old, old], [old, now], [old, old]] {
        connection.append(&topic, 0, &batch(times));
    }
    eventually("the expiry", || {
        segments(&broker).filter(|bases| bases.first() == Some(&2))
    });
    assert_eq!(start_offset(&mut connection, &topic), 2);
    assert_eq!(connection.read_batches(&topic, 0, 2).len(), 2);
}

#[test]
fn a_partition_that_nobody_writes_to_empties_and_keeps_its_offsets() {
    let mut broker = Broker::start(&[]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("topic", 1, &[("retention.ms", "200")]);
    for _ in 0..3 {
        connection.append(&topic, 0, &Batch::new(&[Record::new("x").at(1000)]));
    }
    broker.stop();
    assert_eq!(segments(&broker).unwrap(), [0]);
    broker.restart(EAGER);
    await_segments(&broker, &[]);

    broker.kill();
    broker.restart(&[]);
    let mut connection = broker.connect();
    assert_eq!(start_offset(&mut connection, &topic), 3);
    assert_eq!(connection.append(&topic, 0, &large(now_ms())), 3);
}

/// Each record as `offset:key=value`.
fn consume(connection: &mut Connection, topic: &Topic) -> String {
    let text = |bytes: Option<bytes::Bytes>| String::from_utf8(bytes.unwrap_or_default().into());
    let records = connection.read_records(topic, 0).into_iter();
    let describe = |(offset, Record { key, value, .. })| {
        format!("{offset}:{}={}", text(key).unwrap(), text(value).unwrap())
    };
    Vec::from_iter(records.map(describe)).join(" ")
}

/// An empty value stands for a tombstone.
fn keyed(pairs: &[(&str, &str)]) -> Batch {
    let record = |(key, value): &(&str, &str)| {
        let mut record = Record::new(value).keyed(key);
        record.value.take_if(|value| value.is_empty());
        record
    };
    Batch::new(&Vec::from_iter(pairs.iter().map(record)))
}

#[test]
fn a_consumer_of_a_compacted_topic_sees_the_last_value_of_each_key() {
    let mut broker = Broker::start(EAGER);
    let mut connection = broker.connect();
    let settings = [
        ("cleanup.policy", "compact"),
        ("max.compaction.lag.ms", "100"),
        ("delete.retention.ms", "100"),
    ];
    let topic = connection.create_topic("topic", 1, &settings);
    let producer = connection.new_producer_id();
    let sequenced = keyed(&[("a", "1")]).sequenced(producer, 0, 0);
    let batches = [
        sequenced.clone(),
        keyed(&[("a", "2"), ("b", "1"), ("c", "1")]).compressed(Codec::Zstd),
        keyed(&[("d", "1")]),
        keyed(&[("a", "3"), ("d", "2")]).compressed(Codec::Gzip),
        keyed(&[("c", "")]),
    ];
    for batch in &batches {
        connection.append(&topic, 0, batch);
    }
    let expected = "2:b=1 5:a=3 6:d=2";
    eventually("compaction", || {
        (consume(&mut connection, &topic) == expected).then_some(())
    });

    broker.stop();
    broker.restart(&[]);
    let mut connection = broker.connect();
    assert_eq!(consume(&mut connection, &topic), expected);
    let batches = connection.read_batches(&topic, 0, 0);
    let shapes = Vec::from_iter(batches.iter().map(|it| (it.base_offset, it.count)));
    assert_eq!(shapes, [(0, 0), (1, 1), (5, 2), (7, 0)]);
    assert_eq!(connection.read_batches(&topic, 0, 4)[0].base_offset, 5);
    assert_eq!(connection.append(&topic, 0, &sequenced), 0, "it is a retry");
    assert_eq!(connection.append(&topic, 0, &keyed(&[("e", "1")])), 8);
}
