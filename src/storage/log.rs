//! One partition's log: its segments and offsets.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::Records;
use super::backlog::BacklogRead;
use super::compaction::Compacted;
use super::index::Target;
use super::segment::{Segment, Summary};
use super::trash::Move;
use crate::config::TopicConfig;
use crate::partition::ReplicaState;
use crate::runtime::Budget;
use crate::types::{LeaderEpoch, Offset, PartitionKey, Timestamp};
use crate::wire::batch::BatchHeader;
use crate::wire::check::CheckedBatch;

pub type LogRef = Rc<RefCell<Log>>;

/// What a checkpoint records of a log. Its segments' files hold all of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogSnapshot {
    pub(super) start_offset: Offset,
    /// Never empty. All but the last are sealed.
    pub(super) segments: Vec<Summary>,
    pub(super) state: ReplicaState,
    pub(super) compacted: Compacted,
}

impl Default for LogSnapshot {
    fn default() -> Self {
        let start_offset = Offset(0);
        let segments = vec![Summary::empty(start_offset)];
        Self {
            start_offset,
            segments,
            state: ReplicaState::default(),
            compacted: Compacted::default(),
        }
    }
}

impl LogSnapshot {
    pub(super) fn active(&self) -> &Summary {
        self.segments.last().expect("a log has a segment")
    }
}

pub enum Read {
    Ready(Records),
    /// The bytes have left memory.
    Backlog(BacklogRead),
}

/// Where a log stands in its store's queues.
#[derive(Debug, Default)]
pub(super) struct Standing {
    pub awaits_commit: bool,
    /// Changed since a checkpoint last took a snapshot.
    pub touched: bool,
    /// May hold buffers or descriptors.
    pub warm: bool,
    pub opening_for_bypass: bool,
    pub deleted: bool,
    /// Operations in flight that name the log's files by path.
    pub operations: usize,
}

/// Invariant: `start_offset <= committed <= end_offset()`.
pub struct Log {
    pub key: PartitionKey,
    pub config: Arc<TopicConfig>,
    pub state: ReplicaState,
    pub(super) directory: Arc<Path>,
    pub(super) start_offset: Offset,
    /// The first offset that is not yet durable.
    pub(super) committed: Offset,
    /// Never empty; appends go to the last.
    pub(super) segments: Vec<Segment>,
    /// Rises when files are removed or replaced, which voids reads that were planned before.
    pub(super) files_version: Arc<AtomicU64>,
    /// Renames that wait for a checkpoint of the log as it is now.
    pub(super) moves: Vec<Move>,
    pub(super) compacted: Compacted,
    pub(super) compaction_rests_until: Timestamp,
    pub(super) last_read: Timestamp,
    /// When a read last found that its bytes had left memory.
    pub(super) last_miss: Timestamp,
    pub(super) standing: Standing,
}

impl Log {
    pub(super) fn new(
        key: PartitionKey,
        directory: Arc<Path>,
        config: Arc<TopicConfig>,
        snapshot: LogSnapshot,
    ) -> Self {
        let LogSnapshot {
            start_offset,
            segments,
            state,
            compacted,
        } = snapshot;
        let active = segments.len() - 1;
        let committed = segments[active].next_offset;
        let segments = segments.into_iter().enumerate();
        Self {
            key,
            config,
            state,
            directory,
            start_offset,
            committed,
            segments: segments
                .map(|(index, it)| Segment::new(it, index < active))
                .collect(),
            files_version: Arc::default(),
            moves: Vec::new(),
            compacted,
            compaction_rests_until: Timestamp::NONE,
            last_read: Timestamp::NONE,
            last_miss: Timestamp::NONE,
            standing: Standing::default(),
        }
    }

    pub fn start_offset(&self) -> Offset {
        self.start_offset
    }

    pub fn committed(&self) -> Offset {
        self.committed
    }

    pub fn end_offset(&self) -> Offset {
        self.active().summary.next_offset
    }

    pub fn size(&self) -> u64 {
        self.segments
            .iter()
            .map(|segment| segment.summary.size)
            .sum()
    }

    pub fn max_timestamp(&self) -> Timestamp {
        let live = self
            .segments
            .iter()
            .filter(|it| it.summary.next_offset > self.start_offset);
        live.map(|segment| segment.summary.max_timestamp)
            .max()
            .unwrap_or(Timestamp::NONE)
    }

    /// A read that was planned at another value must be planned again.
    pub fn files_version(&self) -> u64 {
        self.files_version.load(Ordering::SeqCst)
    }

    /// Must come before any rename of the log's files, other than a draft's.
    pub(super) fn void_reads(&self) {
        self.files_version.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    /// `None` if it has been removed.
    pub(super) fn segment(&mut self, base: Offset) -> Option<&mut Segment> {
        if self.active().summary.base_offset == base {
            return self.segments.last_mut();
        }
        let index = self
            .segments
            .binary_search_by_key(&base, |it| it.summary.base_offset);
        index.ok().map(|index| &mut self.segments[index])
    }

    /// The active segment, and those before it that no checkpoint has sealed yet.
    pub(super) fn unsealed(&mut self) -> &mut [Segment] {
        let sealed = self.segments.iter().rposition(|segment| segment.sealed);
        &mut self.segments[sealed.map_or(0, |last| last + 1)..]
    }

    pub(super) fn snapshot(&self) -> LogSnapshot {
        LogSnapshot {
            start_offset: self.start_offset,
            segments: self
                .segments
                .iter()
                .map(|segment| segment.summary.clone())
                .collect(),
            state: self.state.clone(),
            compacted: self.compacted,
        }
    }

    pub(super) fn must_roll_for(&self, header: &BatchHeader, now: Timestamp) -> bool {
        let (active, config) = (&self.active().summary, &self.config);
        let age_ms = match active.first_timestamp.0 >= 0 {
            true => header.max_timestamp().ms_since(active.first_timestamp),
            false => now.ms_since(active.first_append),
        };
        // Kafka's tools take offsets within a segment for 32-bit numbers.
        let offsets = active.next_offset - active.base_offset + i64::from(header.record_count());
        active.size > 0
            && (active.size + header.size() as u64 > config.segment_bytes
                || age_ms > self.max_segment_age_ms()
                || active.index.size() >= config.segment_index_bytes.max(64)
                || offsets > i32::MAX.into())
    }

    fn max_segment_age_ms(&self) -> i64 {
        let config = &self.config;
        let lag_ms = if config.compact {
            config.max_compaction_lag_ms
        } else {
            i64::MAX
        };
        let age_ms = config.segment_ms.min(lag_ms);
        if config.segment_jitter_ms == 0 {
            return age_ms;
        }
        // Differs between partitions and segments, yet is the same each time it is asked for.
        let seed = self.active().summary.first_append.0 ^ (i64::from(self.key.partition.0) << 44);
        age_ms - fastrand::Rng::with_seed(seed as u64).i64(0..=config.segment_jitter_ms.min(age_ms))
    }

    pub(super) fn roll(&mut self) {
        self.segments
            .push(Segment::new(Summary::empty(self.end_offset()), false));
    }

    pub(super) fn append(
        &mut self,
        mut batch: CheckedBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
        budget: &'static Budget,
    ) {
        batch.header.set_base_offset(self.end_offset());
        batch.header.set_leader_epoch(epoch);
        self.state.observe(&batch.header, now);
        let active = self.segments.last_mut().expect("a log has a segment");
        active
            .summary
            .add(&batch.header, now, self.config.index_interval_bytes);
        active.tail.push(batch, budget);
    }

    /// Committed batches of one segment, from the one that holds or follows `offset`.
    pub fn read(
        &mut self,
        offset: Offset,
        limit: usize,
        oversize_first: bool,
        now: Timestamp,
    ) -> Read {
        self.last_read = now;
        if offset >= self.committed || (limit == 0 && !oversize_first) {
            return Read::Ready(Records::default());
        }
        let index = self
            .segments
            .partition_point(|it| it.summary.next_offset <= offset);
        let segment = &self.segments[index];
        let offset = offset.max(segment.summary.base_offset);
        let later_segment = segment.summary.next_offset < self.committed;
        if segment.tail.has_offset(offset) {
            let mut records = segment
                .tail
                .read(offset, segment.durable, limit, oversize_first);
            records.more_follows = later_segment;
            return Read::Ready(records);
        }
        self.last_miss = now;
        Read::Backlog(BacklogRead {
            segment: self.view(segment),
            search: segment.summary.index.search(Target::Offset(offset)),
            offset,
            end: segment.tail.start(),
            limit,
            more_follows: later_segment || segment.tail.start() < segment.durable,
        })
    }
}
