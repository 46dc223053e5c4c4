//! Serves Kafka clients.

mod api;
mod connection;
mod core;
mod listen;
mod messages;
mod resources;
mod startup;

pub use startup::serve;
