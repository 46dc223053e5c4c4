//! Tests that drive the real binary from outside. They are one crate because linking is slow.

pub mod harness;
