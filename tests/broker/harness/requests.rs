//! The everyday requests: builders that suit every version, and calls that require success.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    CreateTopicsRequest, FetchRequest, InitProducerIdRequest, ListOffsetsRequest, ProduceRequest,
    TopicName,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Batch, Connection, PATIENCE, Record, eventually};

pub const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

/// Requests carry both the name and the id; each version encodes the one it has.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

/// Any of the protocol's string types.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

pub fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let settings = settings.iter().map(|&(key, value)| {
        CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(settings.collect())
}

pub fn create_topics(topics: Vec<CreatableTopic>) -> CreateTopicsRequest {
    CreateTopicsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(TIMEOUT_MS)
}

pub fn init_producer_id() -> InitProducerIdRequest {
    InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(TIMEOUT_MS)
}

impl Topic {
    /// A Produce with `acks=all` of these bytes to these partitions.
    pub fn produce(&self, parts: &[(i32, Bytes)]) -> ProduceRequest {
        let parts = parts.iter().map(|(partition, records)| {
            PartitionProduceData::default()
                .with_index(*partition)
                .with_records(Some(records.clone()))
        });
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(parts.collect());
        ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(TIMEOUT_MS)
            .with_topic_data(vec![topic])
    }

    /// A Fetch that does not wait, of up to 1 MiB from each (partition, offset).
    pub fn fetch(&self, positions: &[(i32, i64)]) -> FetchRequest {
        let partitions = positions.iter().map(|&(partition, offset)| {
            FetchPartition::default()
                .with_partition(partition)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(partitions.collect());
        FetchRequest::default()
            .with_min_bytes(1)
            .with_topics(vec![topic])
    }

    /// A consumer's ListOffsets for each (partition, timestamp).
    pub fn list_offsets(&self, targets: &[(i32, i64)]) -> ListOffsetsRequest {
        let partitions = targets.iter().map(|&(partition, timestamp)| {
            ListOffsetsPartition::default()
                .with_partition_index(partition)
                .with_timestamp(timestamp)
        });
        let topic = ListOffsetsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(partitions.collect());
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_timeout_ms(TIMEOUT_MS)
            .with_topics(vec![topic])
    }
}

impl Connection {
    /// Creates a topic and waits until it can be used.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Topic {
        let request = create_topics(vec![new_topic(name, partitions, settings)]);
        let created = self.call(7, &request).topics.remove(0);
        assert_eq!(created.error_code, 0, "{:?}", created.error_message);
        let topic = Topic {
            name: created.name,
            id: created.topic_id,
        };
        self.await_partitions(&topic, partitions);
        topic
    }

    /// Waits until the broker leads the topic's first `count` partitions.
    pub fn await_partitions(&mut self, topic: &Topic, count: i32) {
        let ends: Vec<_> = (0..count).map(|partition| (partition, LATEST)).collect();
        eventually("the topic's partitions", || {
            let listed = self.call(7, &topic.list_offsets(&ends)).topics.remove(0);
            let ready = listed.partitions.iter().all(|p| p.error_code == 0);
            ready.then_some(())
        });
    }

    pub fn new_producer_id(&mut self) -> i64 {
        eventually("a producer id", || {
            let reply = self.call(4, &init_producer_id());
            (reply.error_code == 0).then_some(reply.producer_id.0)
        })
    }

    /// Writes one batch with `acks=all` and returns its base offset.
    pub fn append(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        let reply = self.call(9, &topic.produce(&[(partition, batch.encode())]));
        let written = &reply.responses[0].partition_responses[0];
        assert_eq!(written.error_code, 0, "{:?}", written.error_message);
        written.base_offset
    }

    /// Every batch from the one that holds `offset` up to the high watermark.
    pub fn read_batches(&mut self, topic: &Topic, partition: i32, mut offset: i64) -> Vec<Batch> {
        let mut batches = Vec::new();
        loop {
            let reply = self.call(12, &topic.fetch(&[(partition, offset)]));
            let read = &reply.responses[0].partitions[0];
            assert_eq!(read.error_code, 0, "fetching from offset {offset}");
            if offset >= read.high_watermark {
                return batches;
            }
            let more = Batch::decode_all(read.records.as_ref().unwrap());
            let last = more.last().expect("a batch below the high watermark");
            assert!(last.last_offset() >= offset, "no progress at {offset}");
            offset = last.last_offset() + 1;
            batches.extend(more);
        }
    }

    /// Every record of the partition from offset 0, with its offset.
    pub fn read_records(&mut self, topic: &Topic, partition: i32) -> Vec<(i64, Record)> {
        let batches = self.read_batches(topic, partition, 0);
        batches.iter().flat_map(Batch::records).collect()
    }
}
