//! librdkafka's producer and consumer, in terms of the harness's records.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Mutex;

use bytes::Bytes;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, DeliveryResult, Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::{PATIENCE, Record, eventually};

/// A record and where the log has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub partition: i32,
    pub offset: i64,
    pub record: Record,
}

impl From<&BorrowedMessage<'_>> for Placed {
    fn from(message: &BorrowedMessage) -> Self {
        let copy = Bytes::copy_from_slice;
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            offset: message.offset(),
            record: Record {
                key: message.key().map(copy),
                value: message.payload().map(copy),
                timestamp: message.timestamp().to_millis().unwrap_or(-1),
                headers: headers
                    .map(|header| (copy(header.key.as_bytes()), header.value.map(copy)))
                    .collect(),
            },
        }
    }
}

/// Settings for any client, with short pauses between retries.
pub fn config(address: SocketAddr, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", address.to_string())
        .set("reconnect.backoff.ms", "10")
        .set("reconnect.backoff.max.ms", "100")
        .set("retry.backoff.ms", "10")
        .set("retry.backoff.max.ms", "100");
    for (key, value) in settings {
        config.set(*key, *value);
    }
    config
}

/// What the producer has heard of each record, by the number that it was sent under.
#[derive(Default)]
struct Reports(Mutex<Vec<Report>>);

type Report = (usize, Result<(i32, i64), KafkaError>);

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, number: usize) {
        let place = match result {
            Ok(message) => Ok((message.partition(), message.offset())),
            Err((error, _)) => Err(error.clone()),
        };
        self.0.lock().unwrap().push((number, place));
    }
}

/// A producer that remembers what it has sent.
pub struct Writer {
    producer: ThreadedProducer<Reports>,
    sent: Vec<Record>,
}

impl Writer {
    pub fn new(address: SocketAddr, settings: &[(&str, &str)]) -> Self {
        let producer = config(address, settings).create_with_context(Reports::default());
        Self {
            producer: producer.unwrap(),
            sent: Vec::new(),
        }
    }

    /// Queues a record. Without a partition, its key chooses one.
    pub fn send(&mut self, topic: &str, partition: Option<i32>, record: Record) {
        let headers = record.headers.iter();
        let headers = headers.fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header {
                key: str::from_utf8(key).unwrap(),
                value: value.as_deref(),
            })
        });
        let message = BaseRecord {
            topic,
            partition,
            key: record.key.as_deref(),
            payload: record.value.as_deref(),
            timestamp: Some(record.timestamp),
            headers: Some(headers),
            delivery_opaque: self.sent.len(),
        };
        self.producer.send(message).map_err(|it| it.0).unwrap();
        self.sent.push(record);
    }

    /// How many records have been acknowledged or have failed.
    pub fn reported(&self) -> usize {
        self.producer.context().0.lock().unwrap().len()
    }

    /// The records acknowledged so far, in the order of their places. None may have failed.
    pub fn acknowledged(&self) -> Vec<Placed> {
        let reports = self.producer.context().0.lock().unwrap();
        let placed = reports.iter().map(|(number, place)| {
            let (partition, offset) = place.clone().unwrap();
            Placed {
                partition,
                offset,
                record: self.sent[*number].clone(),
            }
        });
        by_place(placed.collect())
    }

    /// Waits until every record is acknowledged, and returns them all.
    pub fn flush(&self) -> Vec<Placed> {
        eventually("the producer's reports", || {
            (self.reported() == self.sent.len()).then_some(())
        });
        self.acknowledged()
    }
}

/// A consumer that reports the ends of partitions and commits nothing.
pub fn consumer(address: SocketAddr, settings: &[(&str, &str)]) -> BaseConsumer {
    let own = [
        ("group.id", "readers"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("check.crcs", "true"),
        ("fetch.wait.max.ms", "10"),
        ("fetch.queue.backoff.ms", "10"),
    ];
    config(address, &[&own, settings].concat())
        .create()
        .unwrap()
}

/// Assigns every partition of the topic from its beginning, and returns their numbers.
pub fn assign_all(consumer: &BaseConsumer, topic: &str) -> BTreeSet<i32> {
    let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
    let partitions = metadata.topics()[0].partitions();
    let mut assignment = TopicPartitionList::new();
    for partition in partitions {
        assignment
            .add_partition_offset(topic, partition.id(), Offset::Beginning)
            .unwrap();
    }
    consumer.assign(&assignment).unwrap();
    partitions.iter().map(|partition| partition.id()).collect()
}

/// Every record that the topic holds now, in the order of their places.
pub fn read_topic(address: SocketAddr, topic: &str) -> Vec<Placed> {
    let consumer = consumer(address, &[]);
    let mut unfinished = assign_all(&consumer, topic);
    let mut records = Vec::new();
    while !unfinished.is_empty() {
        match consumer.poll(PATIENCE).expect("a record or an end") {
            Ok(message) => records.push(Placed::from(&message)),
            Err(KafkaError::PartitionEOF(partition)) => drop(unfinished.remove(&partition)),
            Err(error) => panic!("the consumer failed: {error}"),
        }
    }
    by_place(records)
}

fn by_place(mut records: Vec<Placed>) -> Vec<Placed> {
    records.sort_by_key(|placed| (placed.partition, placed.offset));
    records
}
