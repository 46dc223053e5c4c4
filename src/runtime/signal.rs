//! Lets tasks of one core wait for a condition that another task of that core changes.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Poll, Waker};

#[derive(Debug, Default)]
pub struct Signal {
    waiting: RefCell<Vec<Waker>>,
}

impl Signal {
    /// Makes every waiting task check its condition again.
    pub fn notify(&self) {
        self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Wakes `waker` at the next notification.
    pub fn subscribe(&self, waker: &Waker) {
        let mut waiting = self.waiting.borrow_mut();
        // A task that keeps waiting is among the last few, unless many others wait too.
        if !waiting
            .iter()
            .rev()
            .take(8)
            .any(|known| known.will_wake(waker))
        {
            waiting.push(waker.clone());
        }
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        poll_fn(|cx| {
            if condition() {
                return Poll::Ready(());
            }
            self.subscribe(cx.waker());
            Poll::Pending
        })
        .await;
    }
}
