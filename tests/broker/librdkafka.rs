//! What an application on librdkafka sees, also across crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use bytes::Bytes;
use kafka_protocol::messages::DeleteTopicsRequest;
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use crate::harness::batch::now_ms;
use crate::harness::clients::{Placed, Writer, assign_all, consumer, read_topic};
use crate::harness::requests::{TIMEOUT_MS, text};
use crate::harness::{Batch, Broker, Codec, PATIENCE, Record, cores, eventually};

const IDEMPOTENT: (&str, &str) = ("enable.idempotence", "true");
const DEVICES: usize = 61;

/// The `number`th reading of all devices together.
fn reading(number: usize) -> Record {
    Record::new(format!("{number:0100}")).keyed(format!("device-{}", number % DEVICES))
}

fn write_readings(broker: &Broker, topic: &str, settings: &[(&str, &str)]) -> Vec<Placed> {
    let mut writer = Writer::new(broker.address(), settings);
    (0..2000).for_each(|number| writer.send(topic, None, reading(number)));
    writer.flush()
}

/// Each device's readings must be its first ones, in order and once each.
fn assert_each_key_in_order(records: &[Placed]) {
    let mut counts = BTreeMap::<usize, usize>::new();
    for Placed { record, .. } in records {
        let value = str::from_utf8(record.value.as_ref().unwrap()).unwrap();
        let number: usize = value.parse().unwrap();
        let earlier = counts.entry(number % DEVICES).or_default();
        assert_eq!(number / DEVICES, *earlier, "reading {number} is misplaced");
        *earlier += 1;
    }
}

#[test]
fn records_come_back_through_every_shard_at_every_acks() {
    let broker = Broker::start(&[("cores", &cores(3))]);
    for acks in ["0", "1", "all"] {
        broker.connect().create_topic(acks, 6, &[]);
        let written = write_readings(&broker, acks, &[("acks", acks)]);
        let read = eventually("every record", || {
            Some(read_topic(broker.address(), acks)).filter(|it| it.len() >= written.len())
        });
        assert_each_key_in_order(&read);
        let partitions: BTreeSet<_> = read.iter().map(|it| it.partition).collect();
        assert_eq!((partitions.len(), read.len()), (6, written.len()));
        assert!(acks == "0" || read == written, "acks={acks}");
    }
}

#[test]
fn every_codec_is_stored_as_sent() {
    let broker = Broker::start(&[]);
    let mut connection = broker.connect();
    for (name, codec) in [
        ("gzip", Codec::Gzip),
        ("snappy", Codec::SnappyRaw),
        ("lz4", Codec::Lz4),
        ("zstd", Codec::Zstd),
    ] {
        let topic = connection.create_topic(name, 2, &[]);
        let written = write_readings(&broker, name, &[("compression.type", name), IDEMPOTENT]);
        assert!(read_topic(broker.address(), name) == written, "{name}");
        // librdkafka sends a batch plain if compression would not shrink it.
        let batches = connection.read_batches(&topic, 0, 0);
        let largest = batches.iter().max_by_key(|batch| batch.count).unwrap();
        assert_eq!(largest.codec(), codec);
        assert!(largest.producer_id >= 0);
    }
}

#[test]
fn null_and_empty_keys_values_and_headers_stay_apart() {
    let broker = Broker::start(&[]);
    broker.connect().create_topic("fields", 1, &[]);
    let mut writer = Writer::new(broker.address(), &[]);
    let fields = [None, Some(Bytes::new()), Some(Bytes::from(&b"\0\xff"[..]))];
    for key in &fields {
        for value in &fields {
            let record = Record {
                key: key.clone(),
                value: value.clone(),
                timestamp: now_ms(),
                headers: vec![("twice".into(), key.clone()), ("twice".into(), None)],
            };
            writer.send("fields", Some(0), record);
        }
    }
    let written = writer.flush();
    assert_eq!(read_topic(broker.address(), "fields"), written);
}

#[test]
fn the_topic_decides_whose_time_a_record_has() {
    let broker = Broker::start(&[]);
    let stored_time = |kind| {
        let settings = [("message.timestamp.type", kind)];
        broker.connect().create_topic(kind, 1, &settings);
        let mut writer = Writer::new(broker.address(), &[]);
        writer.send(kind, None, Record::new("old").at(1234));
        writer.flush();
        let consumer = consumer(broker.address(), &[]);
        assign_all(&consumer, kind);
        consumer.poll(PATIENCE).unwrap().unwrap().timestamp()
    };
    assert_eq!(stored_time("CreateTime"), Timestamp::CreateTime(1234));
    let (before, stored, after) = (now_ms(), stored_time("LogAppendTime"), now_ms());
    assert!(matches!(stored, Timestamp::LogAppendTime(ms) if (before..=after).contains(&ms)));
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_in_memory_and_on_disk() {
    let mut broker = Broker::start(&[]);
    broker.connect().create_topic("times", 1, &[]);
    let settings = [("compression.type", "zstd"), ("batch.num.messages", "70")];
    let mut writer = Writer::new(broker.address(), &settings);
    let (start, mut rng) = (now_ms() - 100_000, fastrand::Rng::with_seed(1));
    for number in 0..3000 {
        let timestamp = start + number as i64 * 10 + rng.i64(0..500);
        writer.send("times", None, reading(number).at(timestamp));
    }
    let written = writer.flush();
    for _ in ["in memory", "on disk"] {
        let consumer = consumer(broker.address(), &[]);
        for time in (start..start + 32_000).step_by(997) {
            let mut question = TopicPartitionList::new();
            question
                .add_partition_offset("times", 0, Offset::Offset(time))
                .unwrap();
            let answer = consumer.offsets_for_times(question, PATIENCE).unwrap();
            let first = written.iter().find(|it| it.record.timestamp >= time);
            let expected = first.map_or(Offset::End, |it| Offset::Offset(it.offset));
            assert_eq!(answer.elements()[0].offset(), expected, "at {time}");
        }
        broker.stop();
        broker.restart(&[]);
    }
}

#[test]
fn a_topic_is_created_by_its_producer_and_is_empty_when_created_again() {
    let mut broker = Broker::start(&[("num.partitions", "3")]);
    let first = write_readings(&broker, "auto", &[IDEMPOTENT]);
    assert_eq!(first.last().unwrap().partition, 2);
    assert!(read_topic(broker.address(), "auto") == first);

    let delete = DeleteTopicsRequest::default()
        .with_topic_names(vec![text("auto")])
        .with_timeout_ms(TIMEOUT_MS);
    assert_eq!(broker.connect().call(5, &delete).responses[0].error_code, 0);
    broker.connect().create_topic("auto", 2, &[]);
    let mut writer = Writer::new(broker.address(), &[IDEMPOTENT]);
    writer.send("auto", Some(1), Record::new("new"));
    let second = writer.flush();
    assert_eq!(second[0].offset, 0);
    assert_eq!(read_topic(broker.address(), "auto"), second);
    // The journal still holds the first topic's records.
    broker.kill();
    broker.restart(&[]);
    assert_eq!(read_topic(broker.address(), "auto"), second);
}

/// Kills the broker three times with requests in flight, and restarts it on other cores.
fn assert_survives_kills(broker: &mut Broker) {
    const ROUND: usize = 12_000;
    let segments = [("segment.bytes", "1048576")];
    broker.connect().create_topic("readings", 4, &segments);
    let small_batches = [IDEMPOTENT, ("batch.num.messages", "40")];
    let mut writer = Writer::new(broker.address(), &small_batches);
    for (round, shards) in [3, 1, 2].into_iter().enumerate() {
        for number in round * ROUND..(round + 1) * ROUND {
            writer.send("readings", None, reading(number));
        }
        eventually("part of the round", || {
            (writer.reported() > round * ROUND + ROUND / 4).then_some(())
        });
        broker.kill();
        broker.restart(&[("cores", &cores(shards))]);
    }
    let written = writer.flush();
    let read = read_topic(broker.address(), "readings");
    assert_each_key_in_order(&read);
    assert_eq!(read.len(), 3 * ROUND);
    assert!(read == written);
}

#[test]
fn acknowledged_records_survive_kills_and_changes_of_cores() {
    assert_survives_kills(&mut Broker::start(&[]));
}

#[test]
fn process_crash_durability_survives_kills() {
    assert_survives_kills(&mut Broker::start(&[("durability", "process-crash")]));
}

#[test]
fn partitions_spread_over_data_directories_and_are_found_in_any_order_of_them() {
    let mut broker = Broker::start(&[("log.dirs", "first,second")]);
    assert_survives_kills(&mut broker);
    let before = read_topic(broker.address(), "readings");
    broker.stop();
    for directory in ["first", "second"] {
        let entries = fs::read_dir(broker.home().join(directory)).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name());
        let partitions = names.filter(|name| name.to_str().unwrap().starts_with("readings-"));
        assert_eq!(partitions.count(), 2, "in {directory}");
    }
    broker.restart(&[
        ("log.dirs", "third,second,first"),
        ("metadata.log.dir", "first"),
    ]);
    assert!(read_topic(broker.address(), "readings") == before);
}

/// A real client cannot be made to repeat a batch that was acknowledged, so these go raw.
#[test]
fn a_retry_across_a_restart_gets_its_first_offset() {
    let mut broker = Broker::start(&[]);
    let mut connection = broker.connect();
    let topic = connection.create_topic("retried", 1, &[]);
    let producer = connection.new_producer_id();
    let batch = |number| Batch::new(&[reading(number)]).sequenced(producer, 0, number as i32);
    let send_five = |broker: &Broker| {
        let mut connection = broker.connect();
        for number in 0..5 {
            assert_eq!(connection.append(&topic, 0, &batch(number)), number as i64);
        }
    };
    send_five(&broker);
    for end in [Broker::kill, Broker::stop] {
        end(&mut broker);
        broker.restart(&[]);
        send_five(&broker);
    }
    assert_eq!(read_topic(broker.address(), "retried").len(), 5);
}
