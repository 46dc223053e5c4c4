//! Tests that drive the real binary from outside. They are one crate because linking is slow.

mod bench;
mod cli;
mod conformance;
pub mod harness;
mod librdkafka;
