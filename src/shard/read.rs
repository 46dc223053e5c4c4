//! Reads partitions for a fetch, and wakes the fetch when they have more.

use std::cell::Cell;
use std::rc::Rc;

use kafka_protocol::ResponseError;

use super::{Partition, Shard, storage_error};
use crate::runtime::{Piece, spawn};
use crate::storage::{BacklogRead, Read, Records, read_backlogs};
use crate::types::{CoreId, LeaderEpoch, Offset, PartitionKey, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub key: PartitionKey,
    pub offset: Offset,
    pub max_bytes: usize,
    pub current_epoch: Option<LeaderEpoch>,
    /// The epoch of the last batch that the reader has.
    pub last_fetched_epoch: Option<LeaderEpoch>,
}

#[derive(Debug)]
pub struct PartitionRead {
    pub high_watermark: Offset,
    pub log_start_offset: Offset,
    pub records: Records,
    /// Where the reader's log stops matching this one.
    pub diverging: Option<(LeaderEpoch, Offset)>,
}

pub type ReadResult = Result<PartitionRead, ResponseError>;

/// Names a waiting fetch among those of all cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WatchId(pub CoreId, pub u64);

/// Asks to be woken, once, when the partitions that were read may hold `min_bytes`.
pub struct Watch {
    pub id: WatchId,
    pub min_bytes: usize,
    pub wake: Box<dyn FnOnce()>,
}

pub(super) struct Watcher {
    missing_bytes: Cell<u64>,
    /// `None` once it has been woken or cancelled.
    wake: Cell<Option<Box<dyn FnOnce()>>>,
}

impl Watcher {
    fn is_over(&self) -> bool {
        self.missing_bytes.get() == 0
    }
}

impl Partition {
    pub(super) fn tell_watchers(&mut self, bytes: u64, wakes: &mut impl Extend<Box<dyn FnOnce()>>) {
        self.watchers.retain(|watcher| {
            watcher
                .missing_bytes
                .update(|missing| missing.saturating_sub(bytes));
            if watcher.is_over() {
                wakes.extend(watcher.wake.take());
            }
            !watcher.is_over()
        });
    }

    fn read(
        &self,
        request: &ReadRequest,
        (limit, oversize_first): (usize, bool),
        now: Timestamp,
    ) -> Result<(PartitionRead, Option<BacklogRead>), ResponseError> {
        let mut log = self.log.borrow_mut();
        let mut read = PartitionRead {
            high_watermark: log.committed(),
            log_start_offset: log.start_offset(),
            records: Records::default(),
            diverging: None,
        };
        if request.offset < log.start_offset() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        if let Some(epoch) = request.last_fetched_epoch {
            let end = log.state.epochs.end_of(epoch, log.end_offset());
            let end = end.ok_or(ResponseError::OffsetOutOfRange)?;
            if end.0 < epoch || end.1 < request.offset {
                read.diverging = Some(end);
                return Ok((read, None));
            }
        }
        if request.offset > log.end_offset() {
            return Err(ResponseError::OffsetOutOfRange);
        }
        match log.read(
            request.offset,
            limit.min(request.max_bytes),
            oversize_first,
            now,
        ) {
            Read::Ready(records) => Ok((PartitionRead { records, ..read }, None)),
            Read::Backlog(backlog) => Ok((read, Some(backlog))),
        }
    }
}

/// A read that needs the disk.
struct Deferred {
    /// Its place among the requests.
    index: usize,
    files_version: u64,
    read: BacklogRead,
}

impl Shard {
    /// Reads in order within `limit` bytes; the first batch found may exceed it. `watch` is
    /// taken up unless the disk is needed, for which no fetch waits further.
    pub fn read(
        self: &Rc<Self>,
        requests: Vec<ReadRequest>,
        limit: usize,
        watch: Option<Watch>,
        answer: Box<dyn FnOnce(Vec<ReadResult>)>,
    ) {
        let (mut results, deferred) = self.read_memory(&requests, limit);
        if deferred.is_empty() {
            if let Some(watch) = watch {
                let found = results.iter().flatten().map(|read| read.records.size).sum();
                self.watch(&requests, watch, found);
            }
            return answer(results);
        }
        let shard = self.clone();
        spawn(async move {
            let mut deferred = deferred;
            while !shard
                .read_disk(&requests, deferred, limit, &mut results)
                .await
            {
                (results, deferred) = shard.read_memory(&requests, limit);
            }
            answer(results);
        });
    }

    fn read_memory(
        &self,
        requests: &[ReadRequest],
        limit: usize,
    ) -> (Vec<ReadResult>, Vec<Deferred>) {
        let now = Timestamp::now();
        let (mut found, mut deferred) = (0, Vec::new());
        let read = |(index, request): (usize, &ReadRequest)| {
            self.with_partition(request.key, request.current_epoch, |partition| {
                let limits = (
                    limit.saturating_sub(found),
                    found == 0 && deferred.is_empty(),
                );
                let (read, backlog) = partition.read(request, limits, now)?;
                found += read.records.size;
                let files_version = partition.log.borrow().files_version();
                deferred.extend(backlog.map(|read| Deferred {
                    index,
                    files_version,
                    read,
                }));
                Ok(read)
            })
        };
        let results = requests.iter().enumerate().map(read).collect();
        self.counters.tail_bytes.add(found);
        (results, deferred)
    }

    /// Returns false if files changed meanwhile, and the reads must be planned again.
    async fn read_disk(
        &self,
        requests: &[ReadRequest],
        deferred: Vec<Deferred>,
        limit: usize,
        results: &mut [ReadResult],
    ) -> bool {
        let (places, reads): (Vec<_>, Vec<_>) = deferred
            .into_iter()
            .map(|it| ((it.index, it.files_version), it.read))
            .unzip();
        let Some(&(first, _)) = places.first() else {
            return true;
        };
        let store = self.with_partition(requests[first].key, None, |it| Ok(it.store.clone()));
        let Ok(store) = store else {
            return false;
        };
        for ((index, planned), records) in places
            .into_iter()
            .zip(read_backlogs(&store, reads, limit).await)
        {
            let version = self.with_partition(requests[index].key, None, |it| {
                Ok(it.log.borrow().files_version())
            });
            match (records, &mut results[index]) {
                _ if version != Ok(planned) => return false,
                (Ok(records), Ok(read)) => {
                    if let [Piece::Memory(copied)] = &records.pieces[..] {
                        self.counters.direct_read_bytes.add(copied.len());
                    }
                    // It has taken a while, and this core watches nothing for it.
                    read.records = Records {
                        more_follows: true,
                        ..records
                    };
                }
                (Err(error), result) => *result = Err(storage_error(&error)),
                (Ok(_), Err(_)) => unreachable!("only a read without an error is deferred"),
            }
        }
        true
    }

    fn watch(&self, requests: &[ReadRequest], watch: Watch, found: usize) {
        let missing_bytes = Cell::new(watch.min_bytes.saturating_sub(found).max(1) as u64);
        let watcher = Rc::new(Watcher {
            missing_bytes,
            wake: Cell::new(Some(watch.wake)),
        });
        self.cancel_watch(watch.id);
        let mut partitions = self.partitions.borrow_mut();
        for request in requests {
            if let Some(Partition { watchers, .. }) = partitions.get_mut(&request.key) {
                // Finished watchers leave a quiet partition when its list would have to grow.
                if watchers.len() == watchers.capacity() {
                    watchers.retain(|watcher| !watcher.is_over());
                    watchers.reserve(watchers.len());
                }
                watchers.push(watcher.clone());
            }
        }
        self.watchers.borrow_mut().insert(watch.id, watcher);
    }

    /// Every watch must be cancelled in the end, woken or not.
    pub fn cancel_watch(&self, id: WatchId) {
        if let Some(watcher) = self.watchers.borrow_mut().remove(&id) {
            watcher.missing_bytes.set(0);
            watcher.wake.take();
        }
    }
}
