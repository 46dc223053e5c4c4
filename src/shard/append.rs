//! Appends batches to partitions, and answers when they are committed.

use kafka_protocol::ResponseError;
use smallvec::SmallVec;

use super::{Partition, Shard};
use crate::partition::Admission;
use crate::storage::LogRef;
use crate::types::{Offset, PartitionKey, Timestamp};
use crate::wire::check::CheckedBatch;

pub struct Append {
    pub key: PartitionKey,
    pub batch: CheckedBatch,
}

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub base_offset: Offset,
    /// Of the stored batch, which for a retry is the original.
    pub max_timestamp: Timestamp,
    pub log_start_offset: Offset,
}

pub type AppendResult = Result<Appended, ResponseError>;

/// Appends that are answered together.
pub(super) struct Appending {
    results: Vec<AppendResult>,
    uncommitted: usize,
    answer: Box<dyn FnOnce(Vec<AppendResult>)>,
}

pub(super) struct CommitWait {
    until: Offset,
    /// A key of [`Shard::appending`], and an index into its results.
    request: usize,
    index: usize,
}

impl Shard {
    /// Appends at once, in order. `answer` gets a result for each append: when all are
    /// committed, or right away unless `await_commit`.
    pub fn append(
        &self,
        appends: Vec<Append>,
        await_commit: bool,
        now: Timestamp,
        answer: Box<dyn FnOnce(Vec<AppendResult>)>,
    ) {
        let request = self.appending.borrow().vacant_key();
        let mut uncommitted = 0;
        let append = |(index, Append { key, batch })| {
            self.with_partition(key, None, |partition| {
                if self.closed.get() {
                    return Err(ResponseError::NotLeaderOrFollower);
                }
                let appended = partition.append(batch, now)?;
                // A retry waits too: its original may not be committed yet.
                let log = partition.log.borrow();
                if await_commit && appended.base_offset >= log.committed() {
                    partition.commit_waits.push_back(CommitWait {
                        until: log.end_offset(),
                        request,
                        index,
                    });
                    uncommitted += 1;
                }
                Ok(appended)
            })
        };
        let results = appends.into_iter().enumerate().map(append).collect();
        if uncommitted == 0 {
            return answer(results);
        }
        self.appending.borrow_mut().insert(Appending {
            results,
            uncommitted,
            answer,
        });
    }

    pub(super) fn on_commit(&self, logs: &[(LogRef, u64)]) {
        let mut answers = Vec::new();
        let mut wakes = SmallVec::<[_; 8]>::new();
        for (log, bytes) in logs {
            let log = log.borrow();
            if let Some(partition) = self.partitions.borrow_mut().get_mut(&log.key) {
                while let Some(wait) = partition
                    .commit_waits
                    .pop_front_if(|it| it.until <= log.committed())
                {
                    answers.extend(self.end_wait(&wait, None));
                }
                partition.tell_watchers(*bytes, &mut wakes);
            }
        }
        wakes.into_iter().for_each(|wake| wake());
        answers
            .into_iter()
            .for_each(|done| (done.answer)(done.results));
    }

    /// Ends all that waits on a partition which this core no longer has.
    pub(super) fn abandon(&self, partition: &mut Partition) {
        for wait in partition.commit_waits.drain(..) {
            if let Some(done) = self.end_wait(&wait, Some(ResponseError::NotLeaderOrFollower)) {
                (done.answer)(done.results);
            }
        }
        let mut wakes = Vec::new();
        partition.tell_watchers(u64::MAX, &mut wakes);
        wakes.into_iter().for_each(|wake| wake());
    }

    /// Returns the request if this was its last wait.
    fn end_wait(&self, wait: &CommitWait, error: Option<ResponseError>) -> Option<Appending> {
        let mut appending = self.appending.borrow_mut();
        let request = &mut appending[wait.request];
        if let Some(error) = error {
            request.results[wait.index] = Err(error);
        }
        request.uncommitted -= 1;
        (request.uncommitted == 0).then(|| appending.remove(wait.request))
    }
}

impl Partition {
    fn append(&self, batch: CheckedBatch, now: Timestamp) -> AppendResult {
        let log = self.log.borrow();
        if batch.header.size() as u64 > log.config.segment_bytes {
            return Err(ResponseError::RecordListTooLarge);
        }
        let log_start_offset = log.start_offset();
        if let Admission::Retry {
            base_offset,
            max_timestamp,
        } = log.state.producers.admit(&batch.header)?
        {
            return Ok(Appended {
                base_offset,
                max_timestamp,
                log_start_offset,
            });
        }
        let (base_offset, max_timestamp) = (log.end_offset(), batch.header.max_timestamp());
        drop(log);
        self.store.append(&self.log, batch, self.leader_epoch, now);
        Ok(Appended {
            base_offset,
            max_timestamp,
            log_start_offset,
        })
    }
}
