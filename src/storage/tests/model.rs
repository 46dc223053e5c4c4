//! What one partition was given and what it has promised, against which its log is checked.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::config::TopicConfig;
use crate::partition::{Producers, ReplicaState};
use crate::storage::{Log, TimeMatch};
use crate::types::{Offset, Timestamp};
use crate::wire::batch::{BatchHeader, HEADER_BYTES, batches};
use crate::wire::check::CheckedBatch;
use crate::wire::records::RecordReader;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Bytes,
    /// `None` is a tombstone.
    pub value_crc: Option<u32>,
}

pub fn records_of(header: &BatchHeader, body: &[u8]) -> Vec<Record> {
    let mut reader = RecordReader::default();
    let mut records = reader.read(header, body).unwrap();
    let next = || {
        records.next_record().unwrap().map(|record| Record {
            offset: record.offset,
            timestamp: record.timestamp,
            key: Bytes::copy_from_slice(record.key.unwrap()),
            value_crc: record.value.map(crc32c::crc32c),
        })
    };
    std::iter::from_fn(next).collect()
}

pub struct Model {
    pub topic: String,
    pub config: Arc<TopicConfig>,
    /// From offset 0, whatever has been removed since.
    pub batches: Vec<CheckedBatch>,
    /// By offset.
    pub records: Vec<Record>,
    pub acknowledged: Offset,
    /// The end of what outlasts a power cut under any durability.
    pub flushed: Offset,
    pub acknowledged_start: Offset,
    /// The furthest that the start was told to move.
    pub start: Offset,
}

impl Model {
    pub fn new(topic: String, config: TopicConfig) -> Self {
        Self {
            topic,
            config: config.into(),
            batches: Vec::new(),
            records: Vec::new(),
            acknowledged: Offset(0),
            flushed: Offset(0),
            acknowledged_start: Offset(0),
            start: Offset(0),
        }
    }

    pub fn end(&self) -> Offset {
        Offset(self.records.len() as i64)
    }

    pub fn append(&mut self, batch: CheckedBatch) {
        self.records.extend(records_of(&batch.header, &batch.body));
        self.batches.push(batch);
    }

    pub fn between(&self, offsets: Range<Offset>) -> &[Record] {
        &self.records[offsets.start.0 as usize..offsets.end.max(offsets.start).0 as usize]
    }

    fn batch_index(&self, offset: Offset) -> usize {
        self.batches
            .partition_point(|batch| batch.header.next_offset() <= offset)
    }

    /// Checks what recovery found, and forgets what it cut.
    pub fn follow_recovery(&mut self, log: &Log) {
        let (start, end) = (log.start_offset(), log.end_offset());
        assert!(end >= self.acknowledged, "an acknowledged record is lost");
        assert!(end <= self.end(), "a record that was cut is back");
        assert!(start >= self.acknowledged_start, "the start moved back");
        assert!(start <= self.start.min(end), "the start moved by itself");
        self.batches.truncate(self.batch_index(end));
        self.records.truncate(end.0 as usize);
        (self.acknowledged, self.flushed) = (end, end);
        (self.acknowledged_start, self.start) = (start, start);

        let mut state = ReplicaState::default();
        for CheckedBatch { header, .. } in &self.batches {
            state.observe(header, Timestamp::NONE);
            if header.base_offset() >= start {
                let epoch = log.state.epochs.at(header.base_offset());
                assert_eq!(epoch, Some(header.leader_epoch()));
            }
        }
        let describe = |producers: &Producers| -> BTreeMap<_, _> {
            let summaries = producers.summaries();
            summaries.map(|it| (it.id, format!("{it:?}"))).collect()
        };
        assert_eq!(describe(&log.state.producers), describe(&state.producers));
    }

    /// Checks the bytes of a read at `offset`. Returns the offset after its whole batches.
    pub fn check_read(&self, mut offset: Offset, bytes: &[u8]) -> Offset {
        let mut rest = bytes;
        for (header, body) in batches(bytes) {
            let original = &self.batches[self.batch_index(offset)];
            assert_eq!(header, original.header);
            assert!(body == original.body, "{header:?} has other bytes");
            offset = header.next_offset();
            rest = &rest[header.size()..];
        }
        if !rest.is_empty() {
            assert!(rest.len() < bytes.len(), "a read holds only a fragment");
            let next = &self.batches[self.batch_index(offset)];
            let (header, body) = rest.split_at(rest.len().min(HEADER_BYTES));
            assert!(next.header.0.starts_with(header) && next.body.starts_with(body));
        }
        offset
    }

    /// `offsets` were in the log for the whole of the search.
    pub fn check_time(&self, target: Timestamp, offsets: Range<Offset>, found: Option<TimeMatch>) {
        if let Some(found) = found {
            let batch = &self.batches[self.batch_index(found.offset)];
            assert!(found.timestamp >= target && found.offset < self.acknowledged);
            assert_eq!(
                found.timestamp,
                self.records[found.offset.0 as usize].timestamp
            );
            assert_eq!(found.leader_epoch, batch.header.leader_epoch());
        }
        let passed = offsets.start..found.map_or(offsets.end, |found| found.offset);
        let missed = self
            .between(passed)
            .iter()
            .find(|it| it.timestamp >= target);
        assert_eq!(missed, None, "a search for {target} found {found:?}");
    }
}
