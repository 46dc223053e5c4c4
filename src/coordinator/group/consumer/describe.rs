//! What a consumer group shows to administrators.

use std::collections::BTreeSet;

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};

use super::ConsumerGroup;
use crate::coordinator::group::context::Env;
use crate::coordinator::group::record::by_topic;
use crate::types::PartitionKey;

impl ConsumerGroup {
    pub fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.epoch.epoch > self.target_epoch.epoch {
            "Assigning"
        } else if self
            .members()
            .all(|(_, member)| self.is_settled(&member.current))
        {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub fn describe(&self, env: &Env) -> DescribedGroup {
        let members = self.members().map(|(id, member)| {
            let metadata = &member.metadata;
            Member::default()
                .with_member_id(id.clone())
                .with_instance_id(metadata.instance_id.clone())
                .with_rack_id(metadata.rack_id.clone())
                .with_member_epoch(member.current.epoch)
                .with_client_id(metadata.client_id.clone())
                .with_client_host(metadata.client_host.clone())
                .with_subscribed_topic_names(
                    metadata.topics.iter().cloned().map(TopicName).collect(),
                )
                .with_subscribed_topic_regex(Some(metadata.regex.clone().unwrap_or_default()))
                .with_assignment(assignment(env, BTreeSet::from_iter(member.current.held())))
                .with_target_assignment(assignment(env, self.target_of(id)))
                .with_member_type(metadata.classic.is_none().into())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch.epoch)
            .with_assignment_epoch(self.target_epoch.epoch)
            .with_assignor_name(self.assignor(env).name().into())
            .with_members(members.collect())
    }
}

fn assignment<'a>(env: &Env, partitions: impl IntoIterator<Item = &'a PartitionKey>) -> Assignment {
    let topics = by_topic(partitions)
        .into_iter()
        .filter_map(|(id, partitions)| {
            let topic = TopicPartitions::default()
                .with_topic_id(id.0)
                .with_partitions(partitions);
            Some(topic.with_topic_name(TopicName(env.topic_name(id)?)))
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
