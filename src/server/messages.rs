//! How work gets to the core that owns its partitions, and answers come back.
//!
//! Work for the asking core itself is a plain call. A connection has a bounded number of
//! requests under way, and a core a bounded number of questions, which bounds the mailboxes.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::task::Waker;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::core::{Broker, Core, Peer};
use crate::runtime::{Signal, spawn};
use crate::types::{CoreId, PartitionKey};

/// With this many questions unanswered, a core's connections start no more Produce requests.
const MAX_QUESTIONS: usize = 16_384;

pub type Message = Box<dyn FnOnce(&Rc<Core>) + Send>;

/// Must be called exactly once.
pub type Answer<T> = Box<dyn FnOnce(T)>;

/// The questions to other cores that await their answers. An entry is the answer's reserved slot.
#[derive(Default)]
pub struct Questions {
    open: RefCell<Slab<Answer<Box<dyn Any + Send>>>>,
    fewer: Signal,
}

impl Questions {
    /// If there is no room, `waker` is woken when there may be.
    pub fn has_room(&self, waker: &Waker) -> bool {
        let has_room = self.open.borrow().len() < MAX_QUESTIONS;
        if !has_room {
            self.fewer.subscribe(waker);
        }
        has_room
    }
}

impl Broker {
    /// For the control thread: runs `work` on every core, and waits for all.
    pub async fn on_every_core(&self, work: impl AsyncFnOnce(&Rc<Core>) + Clone + Send + 'static) {
        let start = |peer: &Peer| {
            let ((done, finished), work) = (oneshot::channel::<()>(), work.clone());
            peer.mailbox.send(Box::new(move |core| {
                let core = core.clone();
                spawn(async move {
                    work(&core).await;
                    drop(done);
                });
            }));
            finished
        };
        let all: Vec<_> = self.peers.iter().map(start).collect();
        join_all(all).await;
    }
}

/// Items for one core, with the places that they had before they were split up.
pub struct Share<T> {
    pub core: CoreId,
    pub places: Vec<usize>,
    pub items: Vec<T>,
}

/// Items split up by core, each share in the items' order.
pub struct Shares<T>(pub SmallVec<[Share<T>; 2]>);

impl<T> Default for Shares<T> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<T> Shares<T> {
    pub fn push(&mut self, core: CoreId, place: usize, item: T) {
        let index = self
            .0
            .binary_search_by_key(&core, |share| share.core)
            .unwrap_or_else(|index| {
                self.0.insert(
                    index,
                    Share {
                        core,
                        places: Vec::new(),
                        items: Vec::new(),
                    },
                );
                index
            });
        self.0[index].places.push(place);
        self.0[index].items.push(item);
    }
}

impl Core {
    /// Runs `work` on core `to`. What one core tells another happens in order.
    pub fn tell(self: &Rc<Self>, to: CoreId, work: impl FnOnce(&Rc<Core>) + Send + 'static) {
        match to == self.id {
            true => work(self),
            false => self.broker.peers[to.index()].mailbox.send(Box::new(work)),
        }
    }

    /// Runs `question` on core `to`, and `on_answer` here with what it answers.
    pub fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        to: CoreId,
        question: impl FnOnce(&Rc<Core>, Answer<T>) + Send + 'static,
        on_answer: impl FnOnce(T) + 'static,
    ) {
        if to == self.id {
            return question(self, Box::new(on_answer));
        }
        let receive = move |answer: Box<dyn Any + Send>| {
            on_answer(*answer.downcast().expect("it is this question's"))
        };
        let (origin, slot) = (
            self.id,
            self.questions.open.borrow_mut().insert(Box::new(receive)),
        );
        self.tell(to, move |core| {
            let owner = core.clone();
            let answer = move |answer: T| {
                owner.tell(origin, move |core| {
                    let receive = core.questions.open.borrow_mut().remove(slot);
                    core.questions.fewer.notify();
                    receive(Box::new(answer));
                });
            };
            question(core, Box::new(answer));
        });
    }

    /// Like [`Self::ask`], with the answer as a future. The question is asked at once.
    pub fn call<T: Send + 'static, Q: FnOnce(&Rc<Core>, Answer<T>) + Send + 'static>(
        self: &Rc<Self>,
        to: CoreId,
        question: Q,
    ) -> impl Future<Output = T> + use<T, Q> {
        // Both ends stay on this core. If the connection closes, nobody takes the answer.
        let (sender, receiver) = oneshot::channel();
        self.ask(to, question, move |answer| drop(sender.send(answer)));
        async { receiver.await.expect("every question is answered") }
    }

    /// Runs `work` for each partition on its owner, all at once. Errors pass through.
    pub async fn per_partition<Q: Send + 'static, T: Send + 'static>(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = Result<(PartitionKey, Q), ResponseError>>,
        work: impl AsyncFn(&Core, PartitionKey, Q) -> Result<T, ResponseError> + Copy + Send + 'static,
    ) -> Vec<Result<T, ResponseError>> {
        let mut shares = Shares::default();
        let mut results = Vec::new();
        for (place, item) in items.into_iter().enumerate() {
            let pending = item.map(|item| shares.push(self.owner(item.0), place, item));
            results.push(pending.and(Err(ResponseError::UnknownServerError)));
        }
        let ask = |Share {
                       core,
                       places,
                       items,
                   }: Share<(PartitionKey, Q)>| {
            let question = move |core: &Rc<Core>, answer: Answer<Vec<_>>| {
                let core = core.clone();
                spawn(async move {
                    answer(
                        join_all(items.into_iter().map(|(key, item)| work(&core, key, item))).await,
                    );
                });
            };
            (places, self.call(core, question))
        };
        for (places, answer) in shares.0.into_iter().map(ask).collect::<Vec<_>>() {
            for (place, result) in places.into_iter().zip(answer.await) {
                results[place] = result;
            }
        }
        results
    }
}
