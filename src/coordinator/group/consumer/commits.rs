//! Which members of a consumer group may commit and fetch offsets.

use kafka_protocol::ResponseError;

use super::{ConsumerGroup, Member};
use crate::coordinator::group::roster::Identity;
use crate::coordinator::group::text::Name;
use crate::types::PartitionKey;

impl ConsumerGroup {
    pub fn admit_commit(
        &self,
        version: i16,
        member_id: &Name,
        epoch: i32,
        mut partitions: impl Iterator<Item = PartitionKey>,
    ) -> Result<(), ResponseError> {
        let (_, member) = self.members.find(Identity::new(member_id, &None))?;
        if member.metadata.classic.is_some() {
            return check_epoch(member, epoch);
        }
        if version < 9 {
            return Err(ResponseError::UnsupportedVersion);
        }
        // A commit may cross the heartbeat that advances the epoch. That is harmless for
        // partitions that the member has held all along (KIP-1251).
        let current = &member.current;
        let held_since = |key| current.assigned.get(&key).or(current.revoking.get(&key));
        if epoch < current.epoch
            && partitions.all(|key| held_since(key).is_some_and(|since| *since <= epoch))
        {
            return Ok(());
        }
        check_epoch(member, epoch)
    }

    pub fn admit_fetch(&self, member_id: Option<&Name>, epoch: i32) -> Result<(), ResponseError> {
        if member_id.is_none() && epoch < 0 {
            return Ok(());
        }
        let member = member_id.and_then(|id| self.members.by_id.get(id));
        check_epoch(member.ok_or(ResponseError::UnknownMemberId)?, epoch)
    }
}

fn check_epoch(member: &Member, epoch: i32) -> Result<(), ResponseError> {
    match member.metadata.classic {
        _ if epoch == member.current.epoch => Ok(()),
        Some(_) => Err(ResponseError::IllegalGeneration),
        None => Err(ResponseError::StaleMemberEpoch),
    }
}
