//! One file for each request.

pub mod alter_configs;
mod config_resource;
pub mod context;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_topic_partitions;
pub mod fields;
pub mod incremental_alter_configs;
pub mod init_producer_id;
pub mod list_config_resources;
pub mod metadata;
pub mod repeats;
#[cfg(test)]
mod testing;
