//! Pipelined traffic in which every batch tells its place, so that any reader can check it.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::connection::Pending;
use super::requests::{LATEST, Topic};
use super::{Batch, Connection, NoReply, Record, eventually};

const VERSION: i16 = 9;
/// A prime, so that a block in the wrong place shows.
const PATTERN_BYTES: usize = 1009;

/// Requests that each add one record to each of some partitions, which nobody else writes to.
#[derive(Clone)]
pub struct Load {
    pub topic: Topic,
    pub partitions: Range<i32>,
    pub value_bytes: usize,
}

impl Load {
    /// Creates a topic for it.
    pub fn new(
        connection: &mut Connection,
        name: &str,
        partitions: i32,
        value_bytes: usize,
    ) -> Self {
        Self {
            topic: connection.create_topic(name, partitions, &[]),
            partitions: 0..partitions,
            value_bytes,
        }
    }

    /// The same load on one of its partitions.
    pub fn only(&self, partition: i32) -> Self {
        Self {
            partitions: partition..partition + 1,
            ..self.clone()
        }
    }

    fn value(&self, partition: i32, offset: i64) -> Vec<u8> {
        let seed = (u64::from(partition as u32) << 32) + offset as u64;
        let mut pattern = vec![0; PATTERN_BYTES.min(self.value_bytes)];
        fastrand::Rng::with_seed(seed).fill(&mut pattern);
        let mut value = pattern.repeat(self.value_bytes.div_ceil(PATTERN_BYTES));
        value.truncate(self.value_bytes);
        value
    }

    pub fn batch(&self, partition: i32, offset: i64) -> Bytes {
        Batch::new(&[Record::new(self.value(partition, offset))]).encode()
    }

    pub fn request(&self, offset: i64) -> ProduceRequest {
        let batch = |partition| (partition, self.batch(partition, offset));
        let parts: Vec<_> = self.partitions.clone().map(batch).collect();
        self.topic.produce(&parts)
    }

    /// Writes these offsets with `depth` requests in flight.
    pub fn write(&self, connection: &mut Connection, offsets: Range<i64>, depth: usize) {
        let end = offsets.end;
        assert_eq!(self.write_until_refused(connection, offsets, depth), end);
    }

    /// Returns the first offset that was not acknowledged on every partition.
    pub fn write_until_refused(
        &self,
        connection: &mut Connection,
        offsets: Range<i64>,
        depth: usize,
    ) -> i64 {
        let mut in_flight = VecDeque::<Pending<ProduceRequest>>::new();
        let mut unsent = offsets.clone();
        for offset in offsets.clone() {
            for next in unsent.by_ref().take(depth - in_flight.len()) {
                in_flight.push_back(connection.send(VERSION, &self.request(next)));
            }
            match connection.receive(&in_flight.pop_front().unwrap()) {
                Ok(reply) if acknowledges(&reply, offset) => {}
                Ok(_) | Err(NoReply::Closed) => return offset,
                Err(NoReply::Silence) => panic!("no reply for offset {offset}"),
            }
        }
        offsets.end
    }

    /// Writes these offsets with `acks=0`, as fast as the broker reads.
    pub fn flood(&self, connection: &mut Connection, offsets: Range<i64>) {
        for offset in offsets {
            connection.send(VERSION, &self.request(offset).with_acks(0));
        }
    }

    /// The lowest high watermark of its partitions.
    pub fn end(&self, connection: &mut Connection) -> i64 {
        let ends: Vec<_> = self.partitions.clone().map(|it| (it, LATEST)).collect();
        let listed = connection.call(7, &self.topic.list_offsets(&ends));
        let ends = listed.topics[0].partitions.iter().map(|it| it.offset);
        ends.min().unwrap()
    }

    /// Requires that `batches` are the partition's from `first` on, and returns the next offset.
    pub fn check(&self, partition: i32, first: i64, batches: &[Batch]) -> i64 {
        let mut expected = first;
        for (offset, record) in batches.iter().flat_map(Batch::records) {
            assert_eq!(offset, expected, "in partition {partition}");
            let is_right = record.value.unwrap() == self.value(partition, offset);
            assert!(
                is_right,
                "partition {partition} has wrong bytes at {offset}"
            );
            expected += 1;
        }
        expected
    }

    /// Waits until every partition has `count` records or more, and checks them all.
    pub fn verify(&self, connection: &mut Connection, count: i64) {
        eventually("the records' commit", || {
            (self.end(connection) >= count).then_some(())
        });
        let mut positions: Vec<_> = self.partitions.clone().map(|it| (it, 0)).collect();
        while !positions.is_empty() {
            let reply = connection.call(12, &self.topic.fetch(&positions));
            let reads = reply.responses[0].partitions.iter().zip(&positions);
            let unfinished = reads.filter_map(|(read, &(partition, offset))| {
                assert_eq!((read.partition_index, read.error_code), (partition, 0));
                let batches = Batch::decode_all(read.records.as_ref().unwrap());
                let next = self.check(partition, offset, &batches);
                (next < read.high_watermark.max(count)).then_some((partition, next))
            });
            let unfinished: Vec<_> = unfinished.collect();
            assert_ne!(unfinished, positions, "a fetch made no progress");
            positions = unfinished;
        }
    }
}

fn acknowledges(reply: &ProduceResponse, offset: i64) -> bool {
    let mut partitions = reply.responses[0].partition_responses.iter();
    partitions.all(|written| {
        assert!(
            written.error_code != 0 || written.base_offset == offset,
            "the record for offset {offset} went to {}",
            written.base_offset
        );
        written.error_code == 0
    })
}
