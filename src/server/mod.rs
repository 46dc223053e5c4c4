//! Serves Kafka clients.

pub mod api;
