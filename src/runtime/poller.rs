//! The task that turns a core's outside events into wake-ups.
//!
//! Sockets, the timer and the doorbell are registered once with an edge-triggered epoll set, and
//! only that set is polled through the ring. A request then costs one `recv` and one `send`, and
//! a socket has no operation in flight that would have to be reaped before it changes cores.

use std::cell::{OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures_lite::future::yield_now;
use glommio::io::PollableFd;
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use slab::Slab;

use super::remote::Doorbell;
use super::timer::Timers;

const DOORBELL: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;
const EVENTS_PER_TURN: usize = 512;

thread_local! {
    static POLLER: OnceCell<Rc<Poller>> = const { OnceCell::new() };
}

/// Runs `action` on this core's poller.
pub(super) fn with<T>(action: impl FnOnce(&Poller) -> T) -> T {
    POLLER.with(|poller| action(poller.get().expect("only core threads have a poller")))
}

/// What is known about a descriptor or a remote future, and the task to tell when it changes.
#[derive(Default)]
pub(super) struct Interest {
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed its side, though bytes may remain to be read.
    pub hung_up: bool,
    waker: Option<Waker>,
}

impl Interest {
    pub fn listen(&mut self, waker: &Waker) {
        match &mut self.waker {
            Some(known) => known.clone_from(waker),
            None => self.waker = Some(waker.clone()),
        }
    }

    fn wake(&self) {
        if let Some(waker) = &self.waker {
            waker.wake_by_ref();
        }
    }
}

pub(super) struct Poller {
    epoll: OwnedFd,
    pub interests: RefCell<Slab<Interest>>,
    pub timers: RefCell<Timers>,
    pub doorbell: Arc<Doorbell>,
    next_turn: RefCell<Vec<Waker>>,
}

impl Poller {
    /// Gives the current thread its poller.
    pub fn install() -> io::Result<Rc<Self>> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let (timers, doorbell) = (Timers::new()?, Doorbell::new()?);
        // Each write or expiry is a new edge, so neither descriptor is ever read.
        let edges = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, &doorbell, EventData::new_u64(DOORBELL), edges)?;
        epoll::add(&epoll, &timers, EventData::new_u64(TIMER), edges)?;
        let poller = Rc::new(Self {
            epoll,
            interests: RefCell::default(),
            timers: RefCell::new(timers),
            doorbell: Arc::new(doorbell),
            next_turn: RefCell::default(),
        });
        Ok(POLLER.with(|slot| slot.get_or_init(|| poller).clone()))
    }

    /// Returns the descriptor's place in `interests`. What is ready already comes as a first edge.
    pub fn register(&self, descriptor: impl AsFd) -> io::Result<usize> {
        let mut interests = self.interests.borrow_mut();
        let token = EventData::new_u64(interests.vacant_key() as u64);
        let edges = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&self.epoll, descriptor, token, edges)?;
        Ok(interests.insert(Interest::default()))
    }

    pub fn deregister(&self, descriptor: impl AsFd, token: usize) {
        epoll::delete(&self.epoll, descriptor).expect("the descriptor was registered");
        self.interests.borrow_mut().remove(token);
    }

    pub async fn run(&self) -> io::Result<()> {
        let set = PollableFd::new(self.epoll.as_raw_fd())?;
        let mut events = Vec::with_capacity(EVENTS_PER_TURN);
        loop {
            set.readable().await?;
            self.doorbell.mute();
            self.next_turn.borrow_mut().drain(..).for_each(Waker::wake);
            epoll::wait(
                &self.epoll,
                spare_capacity(&mut events),
                Some(&Timespec::default()),
            )?;
            events.drain(..).for_each(|event| self.dispatch(event));
            self.wake_remotes();
            // The woken tasks run now, while other cores still need not ring.
            yield_now().await;
            self.doorbell.unmute();
            self.wake_remotes();
        }
    }

    fn dispatch(&self, event: epoll::Event) {
        let flags = event.flags;
        match event.data.u64() {
            DOORBELL => {}
            TIMER => self.timers.borrow_mut().fire(),
            token => {
                let interest = &mut self.interests.borrow_mut()[token as usize];
                let failed = flags.intersects(EventFlags::HUP | EventFlags::ERR);
                interest.hung_up |= failed || flags.contains(EventFlags::RDHUP);
                interest.readable |= interest.hung_up || flags.contains(EventFlags::IN);
                interest.writable |= failed || flags.contains(EventFlags::OUT);
                interest.wake();
            }
        }
    }

    fn wake_remotes(&self) {
        let interests = self.interests.borrow();
        // A token that was given up meanwhile wakes nobody, or a task that will find nothing new.
        for token in self.doorbell.woken() {
            interests.get(token).inspect(|interest| interest.wake());
        }
    }
}

/// Wakes `waker` after the core has been back to its ring. Tasks that only yield to each other
/// would keep it from I/O until the preemption timer ends.
pub fn wake_next_turn(waker: &Waker) {
    with(|poller| {
        let mut next_turn = poller.next_turn.borrow_mut();
        if next_turn.is_empty() {
            poller.doorbell.ring();
        }
        next_turn.push(waker.clone());
    });
}

/// Ends a slice of long work.
pub async fn yield_to_io() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        wake_next_turn(cx.waker());
        Poll::Pending
    })
    .await;
}
