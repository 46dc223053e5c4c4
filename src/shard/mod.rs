//! One core's partitions, and the requests that wait on them.

mod append;
mod catalog;
mod groups;
mod offsets;
mod read;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::{join_all, select_all};
use kafka_protocol::ResponseError;
use slab::Slab;

pub use append::{Append, AppendResult, Appended};
pub use catalog::Catalog;
pub use groups::Coordinators;
pub use offsets::{FoundOffset, OffsetQuery};
pub use read::{PartitionRead, ReadRequest, ReadResult, Watch, WatchId};

use crate::cluster::{Delta, Image, Topic};
use crate::runtime::{Signal, yield_to_io};
use crate::storage::{LogRef, LogSnapshot, Store};
use crate::telemetry::Counters;
use crate::types::{CoreId, LeaderEpoch, PartitionId, PartitionKey};

const PARTITIONS_PER_SLICE: usize = 512;

/// What recovery found of a core's partitions, each with the number of its data directory.
pub type RecoveredLogs = HashMap<PartitionKey, (usize, LogSnapshot)>;

struct Partition {
    log: LogRef,
    store: Rc<Store>,
    leader_epoch: LeaderEpoch,
    /// In offset order.
    commit_waits: VecDeque<append::CommitWait>,
    watchers: Vec<Rc<read::Watcher>>,
}

pub struct Shard {
    core: CoreId,
    cores: usize,
    /// One for each data directory.
    stores: Vec<Rc<Store>>,
    catalog: RefCell<Catalog>,
    partitions: RefCell<HashMap<PartitionKey, Partition>>,
    appending: RefCell<Slab<append::Appending>>,
    watchers: RefCell<HashMap<WatchId, Rc<read::Watcher>>>,
    closed: Cell<bool>,
    /// Counts changes of the broker's settings.
    settings_version: Cell<u64>,
    settings_changed: Signal,
    counters: Arc<Counters>,
}

impl Shard {
    pub async fn open(
        (core, cores): (CoreId, usize),
        stores: Vec<Rc<Store>>,
        catalog: Catalog,
        mut recovered: RecoveredLogs,
        counters: Arc<Counters>,
    ) -> Rc<Self> {
        let image = catalog.image().clone();
        let shard = Rc::new(Self {
            core,
            cores,
            stores,
            catalog: RefCell::new(catalog),
            partitions: RefCell::default(),
            appending: RefCell::default(),
            watchers: RefCell::default(),
            closed: Cell::new(false),
            settings_version: Cell::new(0),
            settings_changed: Signal::default(),
            counters,
        });
        shard.adopt(image.topics(), &mut recovered).await;
        shard
    }

    /// Runs until a store fails.
    pub async fn run(self: &Rc<Self>) -> io::Error {
        self.start_upkeep();
        let runs = self.stores.iter().map(|store| {
            let shard = self.clone();
            Box::pin(store.run(move |logs| shard.on_commit(logs)))
        });
        select_all(runs).await.0
    }

    pub fn catalog(&self) -> std::cell::Ref<'_, Catalog> {
        self.catalog.borrow()
    }

    /// Takes on the next image. A deleted topic's name is free on disk when this returns.
    pub async fn apply(&self, image: Arc<Image>, delta: &Delta) {
        self.catalog.borrow_mut().apply(image.clone(), delta);
        if delta.broker_settings_changed {
            self.adopt(image.topics(), &mut RecoveredLogs::default())
                .await;
            self.settings_version.update(|version| version + 1);
            self.settings_changed.notify();
        } else {
            self.adopt(delta.changed_topics.iter(), &mut RecoveredLogs::default())
                .await;
        }
        let keys = delta
            .deleted_topics
            .iter()
            .flat_map(|topic| self.own_partitions(topic));
        let mut deleted: Vec<_> = keys
            .filter_map(|key| self.partitions.borrow_mut().remove(&key))
            .collect();
        for partition in &mut deleted {
            self.abandon(partition);
        }
        for store in &self.stores {
            let own = deleted
                .iter()
                .filter(|partition| Rc::ptr_eq(&partition.store, store));
            let logs: Vec<_> = own.map(|partition| partition.log.clone()).collect();
            if !logs.is_empty() {
                store.delete_logs(logs).await;
            }
        }
    }

    fn own_partitions(&self, topic: &Topic) -> impl Iterator<Item = PartitionKey> {
        let keys = (0..topic.partitions.len() as i32).map(|number| PartitionKey {
            topic: topic.id,
            partition: PartitionId(number),
        });
        keys.filter(|key| key.owner(self.cores) == self.core)
    }

    /// Opens the topics' new partitions, and brings settings and epochs of the others up to date.
    async fn adopt(
        &self,
        topics: impl Iterator<Item = &Arc<Topic>>,
        recovered: &mut RecoveredLogs,
    ) {
        let mut count = 0usize;
        for topic in topics {
            let config = self.catalog().topic_config(topic.id).clone();
            for key in self.own_partitions(topic) {
                let leader_epoch = topic.partitions[key.partition.0 as usize].leader_epoch;
                let open = || {
                    let spread = (key.owner(self.cores * self.stores.len()).index()) / self.cores;
                    let (store, snapshot) = recovered
                        .remove(&key)
                        .unwrap_or((spread, LogSnapshot::default()));
                    let store = self.stores[store].clone();
                    let log = store.open_log(key, &topic.name, config.clone(), snapshot);
                    Partition {
                        log,
                        store,
                        leader_epoch,
                        commit_waits: VecDeque::new(),
                        watchers: Vec::new(),
                    }
                };
                {
                    let mut partitions = self.partitions.borrow_mut();
                    let partition = partitions.entry(key).or_insert_with(open);
                    partition.leader_epoch = leader_epoch;
                    let mut log = partition.log.borrow_mut();
                    let end = log.end_offset();
                    log.state.epochs.begin(leader_epoch, end);
                    log.config = config.clone();
                }
                count += 1;
                if count.is_multiple_of(PARTITIONS_PER_SLICE) {
                    yield_to_io().await;
                }
            }
        }
    }

    /// Runs `action` on a partition that this core leads, in the epoch that the client expects.
    fn with_partition<T>(
        &self,
        key: PartitionKey,
        expected_epoch: Option<LeaderEpoch>,
        action: impl FnOnce(&mut Partition) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let mut partitions = self.partitions.borrow_mut();
        // The asking core may know of a creation or a deletion earlier or later than this one.
        let partition = partitions
            .get_mut(&key)
            .ok_or(ResponseError::NotLeaderOrFollower)?;
        match expected_epoch {
            Some(epoch) if epoch < partition.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            Some(epoch) if epoch > partition.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ => action(partition),
        }
    }

    /// Asked by a connection that waits for `wanted` bytes of memory.
    pub fn relieve_memory(&self, wanted: usize) {
        self.stores
            .iter()
            .for_each(|store| store.relieve_memory(wanted));
    }

    /// Refuses further appends, commits those under way, and leaves the files complete.
    pub async fn close(&self) {
        self.closed.set(true);
        join_all(self.stores.iter().map(|store| store.close())).await;
    }
}

/// Logs why a read failed, and gives the client's error.
fn storage_error(error: &io::Error) -> ResponseError {
    tracing::error!("{error}");
    ResponseError::KafkaStorageError
}
