//! One file for each request.

pub mod context;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_topic_partitions;
pub mod fields;
pub mod init_producer_id;
pub mod metadata;
pub mod repeats;
#[cfg(test)]
mod testing;
