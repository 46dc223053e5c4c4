//! Moves the start of a log, and frees the segments that it has passed.

use std::rc::Rc;

use super::layout::{INDEX, SEGMENT, segment_file};
use super::{Log, LogRef, Store};
use crate::runtime::disk::{FileSystem, if_exists};
use crate::types::{Offset, Timestamp};

impl Log {
    /// The start that the topic's retention calls for. Only whole, committed segments expire.
    fn retained_from(&self, now: Timestamp) -> Offset {
        let mut start = self.start_offset;
        let mut size = self.size();
        let config = &self.config;
        for summary in self.segments.iter().map(|segment| &segment.summary) {
            size -= summary.size;
            let too_old = config
                .retention_ms
                .is_some_and(|ms| now.ms_since(summary.newest_time()) > ms);
            let too_much = config.retention_bytes.is_some_and(|bytes| size >= bytes);
            let has_expired = config.delete && (too_old || too_much);
            if summary.next_offset > self.committed
                || !(has_expired || summary.next_offset <= start)
            {
                break;
            }
            start = start.max(summary.next_offset);
        }
        start
    }

    /// How many sealed segments lie wholly before the start.
    fn removable_segments(&self) -> usize {
        let segments = self.segments.iter();
        segments
            .take_while(|it| it.sealed && it.summary.next_offset <= self.start_offset)
            .count()
    }
}

impl Store {
    pub fn apply_retention(&self, log: &LogRef, now: Timestamp) {
        let start = log.borrow().retained_from(now);
        self.advance_start(log, start);
        // The broker may have stopped between moving the start and removing what it had passed.
        self.request_removal(log);
    }

    /// `start` must be committed. It is durable after the next checkpoint.
    pub fn advance_start(&self, log: &LogRef, start: Offset) {
        let mut state = log.borrow_mut();
        if start <= state.start_offset {
            return;
        }
        assert!(start <= state.committed);
        state.start_offset = start;
        state.state.epochs.forget_before(start);
        if start == state.end_offset() && state.active().summary.size > 0 {
            state.roll();
        }
        drop(state);
        self.touch(log);
        self.checkpoints.request();
    }

    /// Asks for another checkpoint if that would free segments.
    pub(super) fn request_removal(&self, log: &LogRef) {
        if log.borrow().removable_segments() > 0 {
            self.touch(log);
            self.checkpoints.request();
        }
    }

    /// Takes the segments before the start out of the log. Their files must stay until a
    /// checkpoint without them is durable.
    pub(super) fn detach_expired(&self, log: &LogRef) -> Vec<Offset> {
        let log = &mut *log.borrow_mut();
        let count = log.removable_segments();
        log.files_version += count as u64;
        log.segments
            .drain(..count)
            .map(|segment| segment.summary.base_offset)
            .collect()
    }

    pub(super) fn remove_segments(self: &Rc<Self>, log: &LogRef, bases: Vec<Offset>) {
        if bases.is_empty() {
            return;
        }
        let directory = log.borrow().directory.clone();
        let remove = move |files: &dyn FileSystem| {
            let mut paths = bases
                .iter()
                .flat_map(|base| [SEGMENT, INDEX].map(|it| segment_file(&directory, *base, it)));
            paths.try_for_each(|path| if_exists(files.remove(&path)).map(drop))
        };
        self.start_on(log, async move |store, _| store.read_off_core(remove).await);
    }
}
