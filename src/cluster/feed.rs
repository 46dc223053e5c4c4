//! Hands each new image to the rest of the broker.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::future::{BoxFuture, join_all};

use super::{Delta, Image};

/// Hears of a change, and resolves once it has taken effect. No later change is made until then,
/// so it must not wait for an operation of the controller.
pub type Subscriber = Box<dyn Fn(Arc<Image>, Arc<Delta>) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Feed(Mutex<State>);

#[derive(Default)]
struct State {
    image: Arc<Image>,
    subscribers: Vec<Arc<Subscriber>>,
}

impl Feed {
    pub fn image(&self) -> Arc<Image> {
        self.state().image.clone()
    }

    pub fn subscribe(&self, subscriber: Subscriber) -> Arc<Image> {
        let mut state = self.state();
        state.subscribers.push(Arc::new(subscriber));
        state.image.clone()
    }

    pub async fn publish(&self, image: Arc<Image>, delta: Delta) {
        let subscribers = {
            let mut state = self.state();
            state.image = image.clone();
            state.subscribers.clone()
        };
        let delta = Arc::new(delta);
        let mut calls = Vec::new();
        for subscriber in subscribers {
            calls.push(subscriber(image.clone(), delta.clone()));
        }
        join_all(calls).await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under this lock")
    }
}
