//! The batches of an idempotent producer of one topic, from the first record to the acknowledgement.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};

use super::error::{ClientError, Result, accepted, only};
use super::text;
use crate::types::{Codec, PartitionId, ProducerId, Timestamp};
use crate::wire::batch::sequence_after;
use crate::wire::records::{BatchBuilder, Header};

/// A broker recognises a repeat of only this many batches of a partition.
pub const MAX_IN_FLIGHT: usize = 5;
const ALL_REPLICAS: i16 = -1;
/// The most that the lengths and deltas of a record take, and of a header.
const RECORD_FRAMING_BYTES: usize = 36;
const HEADER_FRAMING_BYTES: usize = 10;

pub struct NewRecord<'a> {
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl NewRecord<'_> {
    /// The record takes no more than this in a batch.
    pub fn max_bytes(&self) -> usize {
        let size = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers = self
            .headers
            .iter()
            .map(|header| HEADER_FRAMING_BYTES + header.name.len() + size(header.value));
        RECORD_FRAMING_BYTES + size(self.key) + size(self.value) + headers.sum::<usize>()
    }
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub codec: Codec,
    /// Before compression. Only a batch of one record is larger.
    pub batch_bytes: usize,
}

pub struct SendQueue {
    topic: TopicName,
    producer: (ProducerId, i16),
    batching: Batching,
    open: BTreeMap<PartitionId, BatchBuilder>,
    lanes: BTreeMap<PartitionId, Lane>,
    unsent_batches: usize,
    acknowledged_records: u64,
}

/// The sealed batches of one partition.
#[derive(Default)]
struct Lane {
    /// Each with its record count, oldest first. The first `in_flight` have been sent.
    batches: VecDeque<(Bytes, i32)>,
    in_flight: usize,
    next_sequence: i32,
    /// A broker takes any sequence from a producer that it does not know. Until it knows this
    /// one, a second batch in flight could be stored although the first was refused.
    known_to_leader: bool,
    /// How many of the batches have ever been sent, and so may be stored.
    ever_sent: usize,
    /// A restarted Kafka recognises a repeat of only its last batch, and calls those before it
    /// out of order. This many of the oldest were; success for a later one proves them stored.
    doubted: usize,
}

impl Lane {
    fn send(&mut self) -> Option<Bytes> {
        let window = if self.known_to_leader {
            MAX_IN_FLIGHT
        } else {
            self.doubted + 1
        };
        let (batch, _) = self
            .batches
            .get(self.in_flight)
            .filter(|_| self.in_flight < window)?;
        self.in_flight += 1;
        self.ever_sent = self.ever_sent.max(self.in_flight);
        Some(batch.clone())
    }

    /// Takes the leader's verdict on a batch, and returns how many records it shows to be stored.
    fn settle(&mut self, verdict: Result<()>) -> Result<u64> {
        let batches = self.doubted + 1;
        if let Err(error) = verdict {
            let out_of_order = error.code() == Some(ResponseError::OutOfOrderSequenceNumber);
            if out_of_order && !self.known_to_leader && batches < self.ever_sent {
                self.doubted += 1;
                return Ok(0);
            }
            return Err(error);
        }
        self.in_flight -= batches;
        self.ever_sent -= batches;
        self.doubted = 0;
        self.known_to_leader = true;
        Ok(self
            .batches
            .drain(..batches)
            .map(|(_, records)| records as u64)
            .sum())
    }
}

impl SendQueue {
    pub fn new(
        topic: &str,
        producer_id: ProducerId,
        producer_epoch: i16,
        batching: Batching,
    ) -> Self {
        Self {
            topic: text(topic),
            producer: (producer_id, producer_epoch),
            batching,
            open: BTreeMap::new(),
            lanes: BTreeMap::new(),
            unsent_batches: 0,
            acknowledged_records: 0,
        }
    }

    pub fn push(&mut self, partition: PartitionId, record: &NewRecord<'_>) {
        let Batching { codec, batch_bytes } = self.batching;
        let open = self
            .open
            .entry(partition)
            .or_insert_with(|| BatchBuilder::new(codec));
        let overflows =
            open.record_count() > 0 && open.plain_bytes() + record.max_bytes() > batch_bytes;
        let full = overflows.then(|| std::mem::replace(open, BatchBuilder::new(codec)));
        open.push(record.timestamp, record.key, record.value, record.headers);
        if let Some(full) = full {
            self.seal_batch(partition, full);
        }
    }

    /// Makes every record so far ready to send.
    pub fn seal(&mut self) {
        while let Some((partition, batch)) = self.open.pop_first() {
            self.seal_batch(partition, batch);
        }
    }

    /// The partitions with sealed batches that await acknowledgement.
    pub fn busy_partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.lanes
            .iter()
            .filter(|(_, lane)| !lane.batches.is_empty())
            .map(|(&id, _)| id)
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent_batches > 0
    }

    pub fn acknowledged_records(&self) -> u64 {
        self.acknowledged_records
    }

    /// A request with the next batch of each of `partitions` that may send one now, and the
    /// partitions that it holds.
    pub fn next_request(
        &mut self,
        partitions: &[PartitionId],
        timeout_ms: i32,
    ) -> Option<(ProduceRequest, Vec<PartitionId>)> {
        let take = |id: &PartitionId| {
            let batch = self.lanes.get_mut(id)?.send()?;
            Some((
                PartitionProduceData::default()
                    .with_index(id.0)
                    .with_records(Some(batch)),
                *id,
            ))
        };
        let (data, held): (Vec<_>, Vec<_>) = partitions.iter().filter_map(take).unzip();
        self.unsent_batches -= held.len();
        let topic = TopicProduceData::default()
            .with_name(self.topic.clone())
            .with_partition_data(data);
        let request = ProduceRequest::default()
            .with_acks(ALL_REPLICAS)
            .with_timeout_ms(timeout_ms)
            .with_topic_data(vec![topic]);
        (!held.is_empty()).then_some((request, held))
    }

    /// Takes the reply to the oldest request in flight to a leader, which held `partitions`.
    /// After an error no other reply may be given before a [`rewind`](Self::rewind).
    pub fn acknowledge(
        &mut self,
        partitions: &[PartitionId],
        reply: ProduceResponse,
    ) -> Result<()> {
        let results = only(reply.responses)?.partition_responses;
        let results: BTreeMap<_, _> = results
            .iter()
            .map(|result| (result.index, result))
            .collect();
        let mut outcome = Ok(());
        for id in partitions {
            let result = results
                .get(&id.0)
                .ok_or_else(|| ClientError::left_out("a partition"))?;
            let reason = result
                .record_errors
                .first()
                .and_then(|error| error.batch_index_error_message.as_ref());
            let verdict = accepted(result.error_code, reason.or(result.error_message.as_ref()));
            let lane = self
                .lanes
                .get_mut(id)
                .expect("the partition has sent a batch");
            match lane.settle(verdict) {
                Ok(records) => self.acknowledged_records += records,
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// Forgets what is in flight. It will be sent again, and the leaders drop what they have.
    pub fn rewind(&mut self) {
        for lane in self.lanes.values_mut() {
            self.unsent_batches += std::mem::take(&mut lane.in_flight);
            lane.known_to_leader = false;
            lane.doubted = 0;
        }
    }

    fn seal_batch(&mut self, partition: PartitionId, mut batch: BatchBuilder) {
        let lane = self.lanes.entry(partition).or_default();
        let records = batch.record_count();
        batch.set_producer(self.producer.0, self.producer.1, lane.next_sequence);
        lane.next_sequence = sequence_after(lane.next_sequence, records);
        lane.batches.push_back((batch.finish(), records));
        self.unsent_batches += 1;
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_response::{
        PartitionProduceResponse, TopicProduceResponse,
    };

    use super::*;
    use crate::wire::batch::BatchHeader;

    /// Applies Kafka's sequence rules, and now and then refuses a batch for a passing reason.
    fn serve(
        logs: &mut [Vec<BatchHeader>],
        remembered: usize,
        request: ProduceRequest,
        rng: &mut fastrand::Rng,
    ) -> ProduceResponse {
        let results = request.topic_data[0].partition_data.iter().map(|data| {
            let log = &mut logs[data.index as usize];
            let batch = BatchHeader::read(data.records.as_ref().unwrap()).unwrap();
            let code = if rng.u8(..10) == 0 {
                ResponseError::NotLeaderOrFollower.code()
            } else if log.iter().rev().take(remembered).any(|old| *old == batch) {
                0
            } else if log
                .last()
                .is_none_or(|last| last.last_sequence() + 1 == batch.base_sequence())
            {
                log.push(batch);
                0
            } else {
                ResponseError::OutOfOrderSequenceNumber.code()
            };
            PartitionProduceResponse::default()
                .with_index(data.index)
                .with_error_code(code)
        });
        let topic = TopicProduceResponse::default().with_partition_responses(results.collect());
        ProduceResponse::default().with_responses(vec![topic])
    }

    #[test]
    fn refusals_and_lost_replies_neither_drop_nor_repeat_nor_reorder() {
        const RECORDS: i32 = 300;
        let partitions = [0, 1, 2].map(PartitionId);
        for seed in 0..200 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let remembered = [1, MAX_IN_FLIGHT][seed as usize % 2];
            let batching = Batching {
                codec: Codec::None,
                batch_bytes: 200,
            };
            let mut queue = SendQueue::new("t", ProducerId(1), 0, batching);
            for _ in 0..RECORDS {
                let record = NewRecord {
                    timestamp: Timestamp(0),
                    key: None,
                    value: Some(b"a value"),
                    headers: &[],
                };
                queue.push(partitions[rng.usize(..3)], &record);
            }
            queue.seal();

            let (mut logs, mut replies) = (vec![Vec::new(); 3], VecDeque::new());
            while queue.busy_partitions().next().is_some() {
                while let Some((request, held)) = queue.next_request(&partitions, 0) {
                    replies.push_back((held, serve(&mut logs, remembered, request, rng)));
                }
                let (held, reply) = replies.pop_front().unwrap();
                let outcome = match rng.u8(..10) {
                    0 => Err(ResponseError::NetworkException.into()),
                    _ => queue.acknowledge(&held, reply),
                };
                if let Err(error) = outcome {
                    assert!(error.is_retriable(), "seed {seed}: {error}");
                    replies.clear();
                    queue.rewind();
                }
            }
            assert!(!queue.has_unsent() && logs.iter().all(|log| log[0].base_sequence() == 0));
            assert_eq!(
                logs.iter()
                    .flatten()
                    .map(BatchHeader::record_count)
                    .sum::<i32>(),
                RECORDS
            );
            assert_eq!(queue.acknowledged_records(), RECORDS as u64);
        }
    }
}
