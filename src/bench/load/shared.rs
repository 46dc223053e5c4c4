//! What the producers and readers of one run have in common.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use super::batches::Batches;
use super::ledger::{Cleanup, Written};
use super::stamp::Stamps;
use crate::bench::outcome::Window;
use crate::bench::workload::Workload;
use crate::client::Client;

/// A broker's messages may differ each time.
const MAX_KINDS_OF_ERROR: usize = 20;

pub struct Shared {
    pub workload: Workload,
    pub topic: String,
    pub cleanup: Cleanup,
    pub batches: Batches,
    pub stamps: Stamps,
    /// For finding leaders.
    pub client: Mutex<Client>,
    /// How long a worker may go without success.
    pub timeout: Duration,
    /// What each core has done in the current window. Only taking a window contends for a lock.
    pub tallies: Vec<Tally>,
    pub errors: Errors,
    /// The timed part is over: finish what has begun.
    pub stopping: Flag,
    /// Drop everything.
    pub aborted: Flag,
    /// Known once the producers have finished.
    pub written: OnceLock<Written>,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Tally(Mutex<Window>);

impl Tally {
    pub fn lock(&self) -> MutexGuard<'_, Window> {
        lock(&self.0)
    }
}

#[derive(Default)]
pub struct Errors {
    kinds: Mutex<BTreeMap<String, u64>>,
    total: AtomicU64,
}

impl Errors {
    pub fn count(&self, error: impl Display) {
        self.total.fetch_add(1, Ordering::Relaxed);
        let (mut kinds, mut kind) = (lock(&self.kinds), error.to_string());
        if kinds.len() >= MAX_KINDS_OF_ERROR && !kinds.contains_key(&kind) {
            kind = "of other kinds".into();
        }
        *kinds.entry(kind).or_default() += 1;
    }

    pub fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed)
    }

    pub fn kinds(&self) -> BTreeMap<String, u64> {
        lock(&self.kinds).clone()
    }
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of the lock has panicked")
}
