//! Finds what a request names more than once, so that it is worked on and answered only once.

use std::hash::Hash;

use foldhash::HashMap;
use kafka_protocol::ResponseError;

use crate::cluster::Refusal;

/// The items whose key occurs once, and the first item of each other key; both in their order.
pub fn split<T, K: Hash + Eq>(items: &[T], key: impl Fn(&T) -> K) -> (Vec<&T>, Vec<&T>) {
    let mut counts = HashMap::<K, usize>::default();
    for item in items {
        *counts.entry(key(item)).or_default() += 1;
    }
    let (mut single, mut repeated) = (Vec::new(), Vec::new());
    for item in items {
        match counts.remove(&key(item)) {
            Some(1) => single.push(item),
            Some(_) => repeated.push(item),
            None => {}
        }
    }
    (single, repeated)
}

/// Kafka's answer for a topic that one request would change twice.
pub fn refusal() -> Refusal {
    let problem = "the request names this topic more than once";
    Refusal::new(ResponseError::InvalidRequest, problem)
}
