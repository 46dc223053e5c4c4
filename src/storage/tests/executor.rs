//! Runs tasks in a seeded order, on a clock of its own.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;

const MAX_TICKS: u64 = 5_000_000;

type Task = (LocalBoxFuture<'static, ()>, Waker);
type Ready = Arc<Mutex<Vec<usize>>>;

pub struct Executor {
    rng: RefCell<Rng>,
    tasks: RefCell<Vec<Option<Task>>>,
    ready: Ready,
    timers: RefCell<BTreeMap<u64, Vec<Waker>>>,
    tick: Cell<u64>,
}

struct TaskWaker(usize, Ready);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut ready = self.1.lock().unwrap();
        if !ready.contains(&self.0) {
            ready.push(self.0);
        }
    }
}

impl Executor {
    pub fn new(rng: Rng) -> Rc<Self> {
        Rc::new(Self {
            rng: rng.into(),
            tasks: RefCell::default(),
            ready: Ready::default(),
            timers: RefCell::default(),
            tick: Cell::new(0),
        })
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        let waker = Waker::from(Arc::new(TaskWaker(tasks.len(), self.ready.clone())));
        waker.wake_by_ref();
        tasks.push(Some((Box::pin(task), waker)));
    }

    /// Mostly short, and now and then long enough for much else to happen.
    pub async fn delay(&self) {
        let ticks = {
            let mut rng = self.rng.borrow_mut();
            let most = if rng.u8(..16) == 0 { 400 } else { 12 };
            rng.u64(..most)
        };
        self.sleep(ticks).await;
    }

    pub async fn sleep(&self, ticks: u64) {
        let due = self.tick.get() + ticks;
        poll_fn(|cx| {
            if self.tick.get() >= due {
                return Poll::Ready(());
            }
            let mut timers = self.timers.borrow_mut();
            timers.entry(due).or_default().push(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Runs until `is_over`, then drops every task where it stands.
    pub fn run_until(&self, is_over: impl Fn() -> bool) {
        while !is_over() {
            self.advance_clock();
            let id = {
                let mut ready = self.ready.lock().unwrap();
                let index = self.rng.borrow_mut().usize(..ready.len());
                ready.swap_remove(index)
            };
            let Some((mut task, waker)) = self.tasks.borrow_mut()[id].take() else {
                continue;
            };
            let mut context = Context::from_waker(&waker);
            if task.as_mut().poll(&mut context).is_pending() {
                self.tasks.borrow_mut()[id] = Some((task, waker));
            }
        }
        self.tasks.take();
    }

    fn advance_clock(&self) {
        self.tick.update(|tick| tick + 1);
        assert!(self.tick.get() < MAX_TICKS, "the tasks make no progress");
        let mut timers = self.timers.borrow_mut();
        if self.ready.lock().unwrap().is_empty() {
            let (due, _) = timers.first_key_value().expect("every task waits for ever");
            self.tick.update(|tick| tick.max(*due));
        }
        while let Some(due) = timers
            .first_entry()
            .filter(|it| *it.key() <= self.tick.get())
        {
            due.remove().into_iter().for_each(Waker::wake);
        }
    }
}
