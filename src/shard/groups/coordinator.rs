//! Drives the groups of one partition: their operations, their commits and their clock.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use tokio::sync::Mutex;

use super::{Answer, load, write};
use crate::cluster::OFFSETS_TOPIC;
use crate::coordinator::group::{Effects, Env, Groups, Reply, Ticket};
use crate::runtime::{Signal, sleep, spawn, timeout};
use crate::shard::{AppendResult, Shard};
use crate::types::{PartitionKey, Timestamp};

const LOAD_RETRY: Duration = Duration::from_secs(10);
const NEVER: Timestamp = Timestamp(i64::MAX);

/// Answers that wait for one append.
type Held = RefCell<Vec<Answer<()>>>;

pub struct Coordinator {
    shard: Rc<Shard>,
    key: PartitionKey,
    /// Runs ahead of the committed log. `None` until it is loaded, and again after a failed append.
    groups: RefCell<Option<Groups>>,
    /// The requests that the groups have yet to answer: at most one for each member.
    parked: RefCell<HashMap<Ticket, Answer<Reply>>>,
    issued_tickets: Cell<u64>,
    /// Alive until the latest append is committed, which is after all earlier ones.
    latest_append: RefCell<Weak<Held>>,
    appends_under_way: Cell<usize>,
    /// When the coordinator's task wakes by itself.
    alarm: Cell<Timestamp>,
    changed: Signal,
}

impl Coordinator {
    pub fn start(shard: Rc<Shard>, key: PartitionKey, load_turn: Rc<Mutex<()>>) -> Rc<Self> {
        let coordinator = Rc::new(Self {
            shard,
            key,
            groups: RefCell::default(),
            parked: RefCell::default(),
            issued_tickets: Cell::new(0),
            latest_append: RefCell::default(),
            appends_under_way: Cell::new(0),
            alarm: Cell::new(NEVER),
            changed: Signal::default(),
        });
        let own = coordinator.clone();
        spawn(async move {
            while !own.shard.closed.get() {
                match own.load(&load_turn).await {
                    Ok(()) => own.keep_time().await,
                    Err(error) => {
                        own.report(format_args!("cannot load its groups: {error:#}"));
                        sleep(LOAD_RETRY).await;
                    }
                }
            }
        });
        coordinator
    }

    /// Calls `action` now if the groups are loaded, else when they are or `patience` has run out.
    pub fn when_loaded(
        self: &Rc<Self>,
        patience: Duration,
        action: impl FnOnce(&Rc<Self>) + 'static,
    ) {
        if self.is_loaded() {
            return action(self);
        }
        let own = self.clone();
        spawn(async move {
            timeout(patience, own.changed.until(|| own.is_loaded())).await;
            action(&own);
        });
    }

    pub fn run<T: 'static>(
        self: &Rc<Self>,
        operation: impl FnOnce(&mut Groups, &Env, &mut Effects) -> T,
        answer: Answer<T>,
    ) {
        match self.operate(operation) {
            Some((response, effects)) => self.carry_out(effects, vec![hold(answer, response)]),
            None => answer(Err(ResponseError::CoordinatorLoadInProgress)),
        }
    }

    pub fn park(
        self: &Rc<Self>,
        operation: impl FnOnce(&mut Groups, &Env, Ticket, &mut Effects),
        answer: Answer<Reply>,
    ) {
        self.issued_tickets.update(|issued| issued + 1);
        let ticket = Ticket(self.issued_tickets.get());
        match self.operate(|groups, env, effects| operation(groups, env, ticket, effects)) {
            Some(((), effects)) => {
                self.parked.borrow_mut().insert(ticket, answer);
                self.carry_out(effects, Vec::new());
            }
            None => answer(Err(ResponseError::CoordinatorLoadInProgress)),
        }
    }

    /// Runs an operation that no client has asked for.
    pub fn upkeep(self: &Rc<Self>, operation: impl FnOnce(&mut Groups, &Env, &mut Effects)) {
        if let Some(((), effects)) = self.operate(operation) {
            self.carry_out(effects, Vec::new());
        }
    }

    fn is_loaded(&self) -> bool {
        self.groups.borrow().is_some()
    }

    async fn load(&self, turn: &Mutex<()>) -> anyhow::Result<()> {
        let is_settled = || self.appends_under_way.get() == 0;
        self.changed.until(is_settled).await;
        let groups = load::replay(&self.shard, self.key, turn).await?;
        self.groups.replace(Some(groups));
        self.operate(|groups, env, _| groups.loaded(env));
        self.changed.notify();
        Ok(())
    }

    /// Returns when the groups have been dropped.
    async fn keep_time(self: &Rc<Self>) {
        while let Some(deadline) = self.next_deadline() {
            self.alarm.set(deadline);
            let wait_ms = deadline.ms_since(Timestamp::now()).max(1).unsigned_abs();
            let sooner = || self.next_deadline().is_none_or(|next| next < deadline);
            timeout(Duration::from_millis(wait_ms), self.changed.until(sooner)).await;
            self.upkeep(Groups::expire);
        }
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        Some(
            self.groups
                .borrow()
                .as_ref()?
                .next_deadline()
                .unwrap_or(NEVER),
        )
    }

    /// `None` unless the groups are loaded.
    fn operate<T>(
        &self,
        operation: impl FnOnce(&mut Groups, &Env, &mut Effects) -> T,
    ) -> Option<(T, Effects)> {
        let (catalog, mut groups) = (self.shard.catalog(), self.groups.borrow_mut());
        let groups = groups.as_mut()?;
        let env = Env {
            now: Timestamp::now(),
            image: catalog.image(),
            config: catalog.config(),
        };
        let mut effects = Effects::default();
        let response = operation(groups, &env, &mut effects);
        if groups.next_deadline().unwrap_or(NEVER) < self.alarm.get() {
            self.changed.notify();
        }
        Some((response, effects))
    }

    fn carry_out(self: &Rc<Self>, effects: Effects, mut answers: Vec<Answer<()>>) {
        for (ticket, reply) in effects.replies {
            let answer = self.parked.borrow_mut().remove(&ticket);
            answers.extend(answer.map(|answer| hold(answer, reply)));
        }
        if effects.records.is_empty() {
            let latest = self.latest_append.borrow().upgrade();
            return match latest {
                Some(held) => held.borrow_mut().append(&mut answers),
                None => release(answers, Ok(())),
            };
        }
        let now = Timestamp::now();
        let segment_bytes = self
            .shard
            .catalog()
            .topic_config(self.key.topic)
            .segment_bytes;
        let Some(appends) = write::batches(self.key, &effects.records, segment_bytes, now) else {
            self.report("a group is larger than a segment; raise the topic's segment.bytes");
            self.unload();
            return release(answers, Err(ResponseError::UnknownServerError));
        };
        let (own, held) = (self.clone(), Rc::new(RefCell::new(answers)));
        self.latest_append.replace(Rc::downgrade(&held));
        self.appends_under_way.update(|count| count + 1);
        let done = move |results| own.append_ended(results, held);
        self.shard.append(appends, true, now, Box::new(done));
    }

    fn append_ended(&self, results: Vec<AppendResult>, held: Rc<Held>) {
        let answers = Rc::into_inner(held).expect("all other references are weak");
        self.appends_under_way.update(|count| count - 1);
        if results.iter().any(Result::is_err) {
            self.unload();
            return release(answers.into_inner(), Err(ResponseError::NotCoordinator));
        }
        if !self.is_loaded() {
            self.changed.notify();
        }
        release(answers.into_inner(), Ok(()));
    }

    /// Drops state that the log does not have. The coordinator's task loads the log again.
    fn unload(&self) {
        self.groups.take();
        self.changed.notify();
        for answer in self.parked.take().into_values() {
            answer(Err(ResponseError::NotCoordinator));
        }
    }

    fn report(&self, problem: impl std::fmt::Display) {
        tracing::error!("{OFFSETS_TOPIC}-{}: {problem}", self.key.partition);
    }
}

fn hold<T: 'static>(answer: Answer<T>, response: T) -> Answer<()> {
    Box::new(|outcome| answer(outcome.map(|()| response)))
}

fn release(answers: Vec<Answer<()>>, outcome: Result<(), ResponseError>) {
    answers.into_iter().for_each(|answer| answer(outcome));
}
