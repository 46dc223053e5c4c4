//! Lets the cores that own a fetch's partitions wake it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::runtime::Signal;
use crate::server::core::Core;
use crate::shard::{Watch, WatchId};
use crate::types::CoreId;

/// The fetches of one core's connections that other cores may wake.
#[derive(Default)]
pub struct ParkedFetches {
    issued: Cell<u64>,
    bells: RefCell<HashMap<u64, Rc<Bell>>>,
}

#[derive(Default)]
struct Bell {
    has_rung: Cell<bool>,
    signal: Signal,
}

/// Dropping it cancels the fetch's watches on every core.
pub struct Parked {
    core: Rc<Core>,
    id: WatchId,
    bell: Rc<Bell>,
    watching: SmallVec<[CoreId; 8]>,
}

/// A [`Watch`] on its way to the core that keeps it.
pub struct WatchOrder {
    id: WatchId,
    min_bytes: usize,
}

impl Parked {
    pub fn new(core: &Rc<Core>) -> Self {
        let fetches = &core.parked_fetches;
        fetches.issued.update(|issued| issued + 1);
        let (id, bell) = (
            WatchId(core.id, fetches.issued.get()),
            Rc::<Bell>::default(),
        );
        fetches.bells.borrow_mut().insert(id.1, bell.clone());
        Self {
            core: core.clone(),
            id,
            bell,
            watching: SmallVec::new(),
        }
    }

    pub fn watch_on(&mut self, owner: CoreId, min_bytes: usize) -> WatchOrder {
        if !self.watching.contains(&owner) {
            self.watching.push(owner);
        }
        WatchOrder {
            id: self.id,
            min_bytes,
        }
    }

    /// Before reading again, which covers whatever has rung so far.
    pub fn reset(&self) {
        self.bell.has_rung.set(false);
    }

    pub async fn woken(&self) {
        self.bell.signal.until(|| self.bell.has_rung.get()).await;
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        let id = self.id;
        self.core.parked_fetches.bells.borrow_mut().remove(&id.1);
        for owner in &self.watching {
            self.core
                .tell(*owner, move |core| core.shard.cancel_watch(id));
        }
    }
}

impl WatchOrder {
    pub fn at(self, owner: &Rc<Core>) -> Watch {
        let (owner, WatchId(origin, number)) = (owner.clone(), self.id);
        let ring = move |core: &Rc<Core>| {
            if let Some(bell) = core.parked_fetches.bells.borrow().get(&number) {
                bell.has_rung.set(true);
                bell.signal.notify();
            }
        };
        Watch {
            id: self.id,
            min_bytes: self.min_bytes,
            wake: Box::new(move || owner.tell(origin, ring)),
        }
    }
}
