//! Questions about a partition's offsets, and moving its start.

use kafka_protocol::ResponseError;

use super::{Shard, storage_error};
use crate::partition::ProducerSummary;
use crate::types::{LeaderEpoch, Offset, PartitionKey, Timestamp};

#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    /// The first record with the largest timestamp.
    Newest,
    AtOrAfter(Timestamp),
    /// About tiered storage, which holds nothing.
    Tiered,
}

#[derive(Clone, Copy, Debug)]
pub struct FoundOffset {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl Shard {
    pub async fn find_offset(
        &self,
        key: PartitionKey,
        current_epoch: Option<LeaderEpoch>,
        query: OffsetQuery,
    ) -> Result<Option<FoundOffset>, ResponseError> {
        let (log, store, epoch) = self.with_partition(key, current_epoch, |partition| {
            Ok((
                partition.log.clone(),
                partition.store.clone(),
                partition.leader_epoch,
            ))
        })?;
        let end = |offset, leader_epoch| {
            Ok(Some(FoundOffset {
                offset,
                timestamp: Timestamp::NONE,
                leader_epoch,
            }))
        };
        let found = match query {
            OffsetQuery::Earliest => {
                let log = log.borrow();
                return end(log.start_offset(), log.state.epochs.at(log.start_offset()));
            }
            OffsetQuery::Latest => return end(log.borrow().committed(), Some(epoch)),
            OffsetQuery::Tiered => return Ok(None),
            OffsetQuery::Newest => store.find_newest(&log).await,
            OffsetQuery::AtOrAfter(time) => store.find_time(&log, time).await,
        };
        let found = found.map_err(|error| storage_error(&error))?;
        Ok(found.map(|it| FoundOffset {
            offset: it.offset,
            timestamp: it.timestamp,
            leader_epoch: Some(it.leader_epoch),
        }))
    }

    pub fn end_of_epoch(
        &self,
        key: PartitionKey,
        current_epoch: Option<LeaderEpoch>,
        epoch: Option<LeaderEpoch>,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        self.with_partition(key, current_epoch, |partition| {
            let log = partition.log.borrow();
            Ok(epoch.and_then(|epoch| log.state.epochs.end_of(epoch, log.end_offset())))
        })
    }

    /// Moves the log start up to `before`, or to the high watermark. Returns it once it is durable.
    pub async fn delete_records(
        &self,
        key: PartitionKey,
        before: Option<Offset>,
    ) -> Result<Offset, ResponseError> {
        let (store, start) = self.with_partition(key, None, |partition| {
            let (committed, may_delete) = {
                let log = partition.log.borrow();
                (log.committed(), log.config.delete || !log.config.compact)
            };
            let before = before.unwrap_or(committed);
            if self.closed.get() {
                return Err(ResponseError::NotLeaderOrFollower);
            } else if !may_delete {
                return Err(ResponseError::PolicyViolation);
            } else if !(Offset(0)..=committed).contains(&before) {
                return Err(ResponseError::OffsetOutOfRange);
            }
            partition.store.advance_start(&partition.log, before);
            Ok((
                partition.store.clone(),
                partition.log.borrow().start_offset(),
            ))
        })?;
        store.checkpoint().await;
        Ok(start)
    }

    pub fn producers(&self, key: PartitionKey) -> Result<Vec<ProducerSummary>, ResponseError> {
        self.with_partition(key, None, |it| {
            Ok(it.log.borrow().state.producers.summaries().collect())
        })
    }

    /// The number of the partition's data directory, and the bytes that it has there.
    pub fn placement(&self, key: PartitionKey) -> Result<(usize, u64), ResponseError> {
        self.with_partition(key, None, |partition| {
            let directory = self
                .stores
                .iter()
                .position(|store| std::rc::Rc::ptr_eq(store, &partition.store));
            Ok((
                directory.expect("a partition is in one of the shard's stores"),
                partition.log.borrow().size(),
            ))
        })
    }
}
