//! The vocabulary in which replies are reduced to text that is the same on every run and broker.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, TopicName};
use uuid::Uuid;

use crate::harness::batch::now_ms;

pub trait Summary {
    fn summary(&self, names: &Names) -> String;
}

/// Stable words for the names and ids that change from run to run.
pub struct Names {
    prefix: String,
    aliases: HashMap<String, String>,
    broker: SocketAddr,
}

impl Names {
    pub fn new(broker: SocketAddr) -> Self {
        Self {
            prefix: format!("{:016x}-", fastrand::u64(..)),
            aliases: HashMap::from([(Uuid::nil().to_string(), "none".to_owned())]),
            broker,
        }
    }

    pub fn unique(&self, short: &str) -> String {
        format!("{}{short}", self.prefix)
    }

    /// Lists those `entries` that begin with one of this conversation's names, leaving out the
    /// other topics and groups on the same broker.
    pub fn ours(&self, entries: impl Iterator<Item: AsRef<str>>) -> String {
        list(
            entries.filter_map(|entry| Some(entry.as_ref().strip_prefix(&self.prefix)?.to_owned())),
        )
    }

    pub fn alias(&mut self, id: impl Display, word: &str) {
        self.aliases.insert(id.to_string(), word.to_owned());
    }

    pub fn of(&self, name: &str) -> String {
        match self.aliases.get(name) {
            Some(word) => word.clone(),
            None if name.is_empty() => "''".to_owned(),
            None if name.len() > 100 => format!("<{} bytes>", name.len()),
            None => name.replace(&self.prefix, "").escape_debug().to_string(),
        }
    }

    /// An id that the broker made, unless the conversation has a word for it.
    pub fn id(&self, id: impl Display) -> String {
        match id.to_string() {
            id if id.is_empty() || self.aliases.contains_key(&id) => self.of(&id),
            _ => "<new>".to_owned(),
        }
    }

    /// For replies that name a topic at some versions and give its id at others.
    pub fn topic(&self, name: &TopicName, id: Uuid) -> String {
        match name.as_str() {
            "" => self.id(id),
            name => self.of(name),
        }
    }

    pub fn address(&self, host: &str, port: i32) -> String {
        match format!("{host}:{port}") {
            address if address == self.broker.to_string() => "<broker>".to_owned(),
            address => address,
        }
    }
}

pub fn error(code: i16) -> String {
    match ResponseError::try_from_code(code) {
        None => "ok".to_owned(),
        Some(error) => format!("{error:?}({code})"),
    }
}

/// The error if there is one, since the fields beside an error mean nothing.
pub fn unless_error(code: i16, details: impl Display) -> String {
    match code {
        0 => details.to_string(),
        _ => error(code),
    }
}

/// Sorted, because a broker may answer a request's parts in any order.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    format!("[{}]", items.join("; "))
}

/// Brokers differ in their ids, so only the presence of one counts.
pub fn node(id: BrokerId) -> &'static str {
    if id.0 >= 0 { "<node>" } else { "none" }
}

pub fn time(timestamp: i64) -> String {
    const TEN_MINUTES_MS: u64 = 600_000;
    if timestamp.abs_diff(now_ms()) < TEN_MINUTES_MS {
        "<now>".to_owned()
    } else {
        timestamp.to_string()
    }
}
