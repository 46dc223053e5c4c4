//! The group coordinators of one core: one for each partition of `__consumer_offsets` that it owns.

mod coordinator;
mod load;
mod write;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use tokio::sync::Mutex;

use self::coordinator::Coordinator;
use super::Shard;
use crate::cluster::{Delta, OFFSETS_TOPIC};
use crate::coordinator::group::{Effects, Env, Groups, Reply, Ticket};
use crate::types::PartitionKey;

/// How long a request waits for its partition to load before the client is told to try again.
const LOAD_WAIT: Duration = Duration::from_secs(2);

/// Called exactly once.
type Answer<T> = Box<dyn FnOnce(Result<T, ResponseError>)>;

pub struct Coordinators {
    shard: Rc<Shard>,
    partitions: RefCell<HashMap<PartitionKey, Rc<Coordinator>>>,
    /// Loads take turns, so that a core occupies one blocking thread with them.
    load_turn: Rc<Mutex<()>>,
}

impl Coordinators {
    /// Returns at once; the partitions load in the background.
    pub fn start(shard: Rc<Shard>) -> Self {
        let coordinators = Self {
            shard,
            partitions: RefCell::default(),
            load_turn: Rc::default(),
        };
        coordinators.adopt();
        coordinators
    }

    /// After the shard has applied `delta`.
    pub fn metadata_changed(&self, delta: &Arc<Delta>) {
        for coordinator in self.partitions.borrow().values() {
            let delta = delta.clone();
            coordinator.when_loaded(Duration::MAX, move |coordinator| {
                coordinator
                    .upkeep(|groups, env, effects| groups.metadata_changed(env, &delta, effects));
            });
        }
        if delta.changed_topics.iter().any(|topic| topic.is_internal()) {
            self.adopt();
        }
    }

    /// Runs `operation` on the groups of a partition, and answers when all that it saw or wrote
    /// is committed.
    pub fn run<T: 'static>(
        &self,
        key: PartitionKey,
        operation: impl FnOnce(&mut Groups, &Env, &mut Effects) -> T + 'static,
        answer: Answer<T>,
    ) {
        match self.partitions.borrow().get(&key) {
            Some(found) => found.when_loaded(LOAD_WAIT, |it| it.run(operation, answer)),
            None => answer(Err(ResponseError::NotCoordinator)),
        }
    }

    /// Like [`Self::run`], for a request that a later operation may answer.
    pub fn park(
        &self,
        key: PartitionKey,
        operation: impl FnOnce(&mut Groups, &Env, Ticket, &mut Effects) + 'static,
        answer: Answer<Reply>,
    ) {
        match self.partitions.borrow().get(&key) {
            Some(found) => found.when_loaded(LOAD_WAIT, |it| it.park(operation, answer)),
            None => answer(Err(ResponseError::NotCoordinator)),
        }
    }

    fn adopt(&self) {
        let Some(topic) = self.shard.catalog().image().topic(OFFSETS_TOPIC).cloned() else {
            return;
        };
        for key in self.shard.own_partitions(&topic) {
            let start = || Coordinator::start(self.shard.clone(), key, self.load_turn.clone());
            self.partitions
                .borrow_mut()
                .entry(key)
                .or_insert_with(start);
        }
    }
}
