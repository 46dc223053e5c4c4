//! One segment: what it holds, and how far its bytes have come on their way to the disk.

use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::index::{Entry, Index};
use super::tail::Tail;
use crate::runtime::Budget;
use crate::runtime::disk::{DirectFile, block_ceil, block_floor};
use crate::types::{Offset, Timestamp};
use crate::wire::batch::BatchHeader;

/// What checkpoints record of a segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub base_offset: Offset,
    /// How often compaction has rewritten the segment.
    pub revision: u32,
    /// The offset after the last batch. Compaction can leave a gap before the next segment.
    pub next_offset: Offset,
    pub size: u64,
    /// The first batch's largest timestamp. Its age rolls the segment.
    pub first_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    /// By the broker's clock; they stand in where records have no timestamps.
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    pub index: Index,
}

impl Summary {
    pub fn empty(base_offset: Offset) -> Self {
        Self {
            base_offset,
            revision: 0,
            next_offset: base_offset,
            size: 0,
            first_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            first_append: Timestamp::NONE,
            last_append: Timestamp::NONE,
            index: Index::default(),
        }
    }

    /// Takes note of one more batch at the end.
    pub fn add(&mut self, header: &BatchHeader, now: Timestamp, index_interval: u64) {
        if self.size == 0 {
            (self.first_timestamp, self.first_append) = (header.max_timestamp(), now);
        }
        let entry = Entry {
            offset: header.base_offset(),
            max_timestamp_before: self.max_timestamp,
            position: self.size.try_into().expect("segments roll before 2 GiB"),
        };
        self.index.offer(entry, index_interval);
        self.size += header.size() as u64;
        self.next_offset = header.next_offset();
        // A batch that compaction has emptied keeps a time that no record has.
        if header.record_count() > 0 {
            self.max_timestamp = self.max_timestamp.max(header.max_timestamp());
        }
        self.last_append = now;
    }

    /// The time from which the lag of compaction counts.
    pub fn oldest_time(&self) -> Timestamp {
        if self.first_timestamp.0 >= 0 {
            self.first_timestamp
        } else {
            self.first_append
        }
    }

    /// The time from which retention counts.
    pub fn newest_time(&self) -> Timestamp {
        if self.max_timestamp.0 >= 0 {
            self.max_timestamp
        } else {
            self.last_append
        }
    }
}

/// How sure the segment's file is to be found after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Missing,
    Created,
    Durable,
}

/// What one commit writes of a segment.
#[derive(Debug)]
pub struct CommitPlan {
    /// Whole blocks that go straight to the segment.
    pub bypass: Option<Range<u64>>,
    pub journal: Range<u64>,
}

/// Invariants: `durable <= queued <= summary.size`, `written <= issued <= queued`, and the tail
/// starts at or before both `written` and `durable`.
pub struct Segment {
    pub summary: Summary,
    pub tail: Tail,
    /// A checkpoint has found the file complete and cut it to its exact length.
    pub sealed: bool,
    /// Compaction has written its files, which may still have the names of drafts.
    pub is_draft: bool,
    /// The end of what commits have taken.
    pub queued: u64,
    /// The end of what commits have finished, in the journal or here.
    pub durable: u64,
    /// The end of the writes to the file that have started.
    pub issued: u64,
    /// The end of the bytes that the file has.
    pub written: u64,
    /// A checkpoint waits for `written` to reach this.
    pub awaited: u64,
    writes_in_flight: u8,
    /// The journal generation that last took bytes of this segment.
    generation: Option<u64>,
    pub presence: Presence,
    /// The length of the file, with the space reserved ahead.
    pub reserved: u64,
    pub extending: bool,
    pub write_back_scheduled: bool,
    /// A descriptor for plain writes, and one for flushing writes.
    pub descriptors: [Option<Rc<dyn DirectFile>>; 2],
}

impl Segment {
    /// A segment that is wholly on disk.
    pub fn new(summary: Summary, sealed: bool) -> Self {
        let size = summary.size;
        Self {
            summary,
            tail: Tail::empty_at(size),
            sealed,
            is_draft: false,
            queued: size,
            durable: size,
            issued: size,
            written: size,
            awaited: size,
            writes_in_flight: 0,
            generation: None,
            presence: if size > 0 {
                Presence::Durable
            } else {
                Presence::Missing
            },
            reserved: size,
            extending: false,
            write_back_scheduled: false,
            descriptors: [None, None],
        }
    }

    pub fn uncommitted_bytes(&self) -> u64 {
        self.summary.size - self.queued
    }

    /// The end of what a reader may take from the file.
    pub fn readable_on_disk(&self) -> u64 {
        self.written.min(self.durable)
    }

    pub fn is_settled(&self) -> bool {
        self.readable_on_disk() == self.summary.size && !self.write_back_scheduled
    }

    /// Frees memory up to `position`. A sealed segment needs no lead for a later write.
    pub fn evict_to(&mut self, position: u64, budget: &'static Budget) {
        match self.sealed && position == self.summary.size {
            true => self.tail = Tail::empty_at(position),
            false => self.tail.evict_to(position, budget),
        }
    }

    /// Whether the last stored block must be read back before more can be written.
    pub fn lacks_lead(&self) -> bool {
        self.uncommitted_bytes() > 0 && !self.tail.has_byte(block_floor(self.issued))
    }

    /// Takes the uncommitted bytes up to `end`. They may bypass the journal if that drags along at
    /// most `max_backlog` journaled bytes, which the file must get first.
    pub fn plan_commit(
        &mut self,
        end: u64,
        generation: u64,
        max_backlog: Option<u64>,
    ) -> CommitPlan {
        let in_journal = self.generation.replace(generation) == Some(generation);
        let blocks = block_floor(self.issued)..block_floor(end);
        // A stored partial block is rewritten only when no write to it is in flight and the
        // journal has a copy, so that a torn write cannot destroy the only one.
        let may_write = blocks.start == self.issued || (in_journal && self.writes_in_flight == 0);
        let backlog = self.queued - self.issued;
        let queued = std::mem::replace(&mut self.queued, end);
        if may_write && blocks.end > queued && max_backlog.is_some_and(|max| backlog <= max) {
            return CommitPlan {
                journal: blocks.end..end,
                bypass: Some(blocks),
            };
        }
        // Each generation has its blocks from their start, so it needs no earlier one.
        let from = if in_journal {
            queued
        } else {
            block_floor(queued)
        };
        CommitPlan {
            bypass: None,
            journal: from..end,
        }
    }

    /// The next journaled bytes to write, if there are `min_bytes` or a checkpoint waits.
    pub fn plan_write_back(&self, min_bytes: u64, max_bytes: u64) -> Option<Range<u64>> {
        let from = block_floor(self.issued);
        let whole_blocks = block_floor(self.durable);
        let to = if self.writes_in_flight > 0 {
            return None;
        } else if self.issued < self.awaited && self.awaited <= self.durable {
            if whole_blocks >= self.awaited {
                whole_blocks
            } else {
                self.durable
            }
        } else if whole_blocks > self.issued && self.durable - self.issued >= min_bytes {
            whole_blocks
        } else {
            return None;
        };
        Some(from..to.min(from + block_ceil(max_bytes)))
    }

    pub fn begin_write(&mut self, end: u64) {
        self.issued = end;
        self.writes_in_flight += 1;
    }

    /// Writes may finish in any order, so only the last one moves `written`.
    pub fn end_write(&mut self) {
        self.writes_in_flight -= 1;
        if self.writes_in_flight == 0 {
            self.written = self.issued;
        }
    }
}
