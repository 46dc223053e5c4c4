//! The record of one committed offset.

use super::{Encoded, OFFSET, Value, encode, key};
use crate::coordinator::codec::{Decoded, Reader, Writer};
use crate::coordinator::group::text::Name;
use crate::types::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};

#[derive(Debug)]
pub struct OffsetRecord {
    pub topic: Name,
    pub partition: PartitionId,
    pub value: Option<CommittedOffset>,
}

impl OffsetRecord {
    pub fn encode(&self, group_id: &Name) -> Encoded {
        let mut key = key(OFFSET, [group_id, &self.topic]);
        key.i32(self.partition.0);
        encode(key, &self.value)
    }
}

#[derive(Debug)]
pub struct CommittedOffset {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Name,
    pub committed_at: Timestamp,
    /// A retention of the client's choice (OffsetCommit v2 to v4). Only version 1 of the record
    /// holds it, and that version has neither a leader epoch nor a topic id.
    pub expires_at: Option<Timestamp>,
    pub topic_id: Option<TopicId>,
}

impl Value for CommittedOffset {
    const NEWEST: i16 = 4;
    const FIRST_FLEXIBLE: i16 = 4;

    fn version(&self) -> i16 {
        if self.expires_at.is_some() {
            1
        } else {
            Self::NEWEST
        }
    }

    fn write(&self, out: &mut Writer) {
        out.i64(self.offset.0);
        if self.expires_at.is_none() {
            out.i32(self.leader_epoch.map_or(-1, |epoch| epoch.0));
        }
        out.string(&self.metadata);
        out.i64(self.committed_at.0);
        match (self.expires_at, self.topic_id) {
            (Some(expires_at), _) => out.i64(expires_at.0),
            (None, Some(topic_id)) => out.end_with_tag(|out| out.uuid(topic_id.0)),
            (None, None) => out.end(),
        }
    }

    fn read(input: &mut Reader, version: i16) -> Decoded<Self> {
        let offset = Offset(input.i64()?);
        let leader_epoch = if version >= 3 { input.i32()? } else { -1 };
        let metadata = input.string()?;
        let committed_at = Timestamp(input.i64()?);
        let expires_at = if version == 1 { input.i64()? } else { -1 };
        let topic_id = input.end()?.map(|mut field| field.uuid()).transpose()?;
        Ok(Self {
            offset,
            leader_epoch: LeaderEpoch::from_wire(leader_epoch),
            metadata,
            committed_at,
            expires_at: (expires_at != -1).then_some(Timestamp(expires_at)),
            topic_id: topic_id.map(TopicId),
        })
    }
}
