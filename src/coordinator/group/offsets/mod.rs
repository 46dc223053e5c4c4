//! The committed offsets of one group.

mod commit;
mod fetch;
mod removal;

pub use commit::offset_commit_response;
pub use fetch::{offset_fetch_groups, offset_fetch_response, refused_offset_fetch};

use std::collections::BTreeMap;

use super::context::Step;
use super::record::{CommittedOffset, OffsetRecord};
use super::text::Name;
use crate::types::PartitionId;

/// By topic name, as in the records' keys. No topic is without an offset.
#[derive(Debug, Default)]
pub struct Offsets(BTreeMap<Name, BTreeMap<PartitionId, CommittedOffset>>);

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn replay(&mut self, record: OffsetRecord) {
        let partitions = self.0.entry(record.topic.clone()).or_default();
        match record.value {
            Some(offset) => partitions.insert(record.partition, offset),
            None => partitions.remove(&record.partition),
        };
        if partitions.is_empty() {
            self.0.remove(&record.topic);
        }
    }

    fn write(&mut self, step: &mut Step, record: OffsetRecord) {
        step.append(record.encode(&step.group_id));
        self.replay(record);
    }

    fn get(&self, topic: &Name, partition: PartitionId) -> Option<&CommittedOffset> {
        self.0.get(topic)?.get(&partition)
    }
}
