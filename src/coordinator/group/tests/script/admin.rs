//! The commands about offsets and whole groups. Those that only read are sent at every version.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::{Command, Script, joined, outcome, show_topics};
use crate::coordinator::group::embedded::parse_assignment;
use crate::coordinator::group::tests::harness::{caller, sent};
use crate::coordinator::group::text::copy;
use crate::coordinator::group::{offset_fetch_groups, offset_fetch_response};
use crate::types::TopicId;

impl Script {
    pub(super) fn commit(&mut self, command: &Command) {
        let client = self.client(command);
        let caller = caller(command.subject, command.get("version").unwrap_or(9));
        let topics =
            command
                .partitions("partitions")
                .unwrap()
                .into_iter()
                .map(|(name, indexes)| {
                    let partitions = indexes.into_iter().map(|index| {
                        OffsetCommitRequestPartition::default()
                            .with_partition_index(index)
                            .with_committed_offset(command.get("offset").unwrap_or(0))
                            .with_committed_leader_epoch(command.get("leader_epoch").unwrap_or(-1))
                            .with_committed_metadata(command.text("metadata"))
                    });
                    OffsetCommitRequestTopic::default()
                        .with_name(TopicName(copy(name)))
                        .with_topic_id(self.topic_id(name))
                        .with_partitions(partitions.collect())
                });
        let request = OffsetCommitRequest::default()
            .with_group_id(command.group())
            .with_member_id(client.id)
            .with_group_instance_id(client.instance_id)
            .with_generation_id_or_member_epoch(client.generation)
            .with_retention_time_ms(command.get("retention_ms").unwrap_or(-1))
            .with_topics(topics.collect());
        // The wire keeps only the fields of its version. It has no room for an oversized group id.
        let request = if request.group_id.len() > 100 {
            request
        } else {
            sent(request, caller.version)
        };
        let response = self
            .broker
            .run(|groups, env, effects| groups.commit_offsets(env, &caller, &request, effects));
        let partitions = sent(response, caller.version)
            .topics
            .into_iter()
            .flat_map(|topic| topic.partitions);
        self.output.push(joined(
            partitions.map(|partition| outcome(partition.error_code)),
            " ",
        ));
    }

    pub(super) fn fetch(&mut self, command: &Command) {
        let first = match command.partitions("partitions") {
            _ if !command.subject.is_empty() => 9,
            Some(_) => 1,
            None => 2,
        };
        let client = self.client(command);
        self.at_versions(first, 10, |script, version| {
            let asked = command.partitions("partitions");
            let mut request = OffsetFetchRequest::default();
            if version < 8 {
                let topic = |(name, indexes)| {
                    OffsetFetchRequestTopic::default()
                        .with_name(TopicName(copy(name)))
                        .with_partition_indexes(indexes)
                };
                request.group_id = command.group();
                request.topics = asked.map(|asked| asked.into_iter().map(topic).collect());
            } else {
                let topic = |(name, indexes)| {
                    let topic =
                        OffsetFetchRequestTopics::default().with_name(TopicName(copy(name)));
                    topic
                        .with_topic_id(script.topic_id(name))
                        .with_partition_indexes(indexes)
                };
                request.groups.push(
                    OffsetFetchRequestGroup::default()
                        .with_group_id(command.group())
                        .with_member_id((!client.id.is_empty()).then(|| client.id.clone()))
                        .with_member_epoch(client.generation)
                        .with_topics(asked.map(|asked| asked.into_iter().map(topic).collect())),
                );
            }
            let (groups, env) = (&script.broker.groups, script.broker.env());
            let parts = offset_fetch_groups(version, sent(request, version));
            let parts = parts
                .iter()
                .map(|group| groups.fetch_offsets(&env, &caller("", version), group));
            script.show_offsets(sent(
                offset_fetch_response(version, parts.collect()),
                version,
            ))
        });
    }

    fn show_offsets(&self, response: OffsetFetchResponse) -> String {
        let mut words = Vec::new();
        macro_rules! show_partitions {
            ($name:expr, $topic:expr) => {
                for partition in &$topic.partitions {
                    words.push(format!(
                        "{}:{}={}",
                        $name, partition.partition_index, partition.committed_offset
                    ));
                    words.extend(
                        (partition.committed_leader_epoch != -1)
                            .then(|| format!("in epoch {}", partition.committed_leader_epoch)),
                    );
                    words.extend(
                        partition
                            .metadata
                            .as_ref()
                            .filter(|text| !text.is_empty())
                            .map(|text| format!("{text:?}")),
                    );
                    words
                        .extend((partition.error_code != 0).then(|| outcome(partition.error_code)));
                }
            };
        }
        for topic in &response.topics {
            show_partitions!(topic.name.0, topic);
        }
        for topic in response.groups.iter().flat_map(|group| &group.topics) {
            let name = self.broker.env().topic_name(TopicId(topic.topic_id));
            show_partitions!(name.as_ref().unwrap_or(&topic.name), topic);
        }
        let error_code = response
            .groups
            .first()
            .map_or(response.error_code, |group| group.error_code);
        format!("{} {}", outcome(error_code), words.join(" "))
    }

    pub(super) fn delete_offsets(&mut self, command: &Command) {
        let topics =
            command
                .partitions("partitions")
                .unwrap()
                .into_iter()
                .map(|(name, indexes)| {
                    let partitions = indexes.into_iter().map(|index| {
                        OffsetDeleteRequestPartition::default().with_partition_index(index)
                    });
                    OffsetDeleteRequestTopic::default()
                        .with_name(TopicName(copy(name)))
                        .with_partitions(partitions.collect())
                });
        let request = OffsetDeleteRequest::default()
            .with_group_id(command.group())
            .with_topics(topics.collect());
        let response = sent(
            self.broker
                .run(|groups, env, effects| groups.delete_offsets(env, &request, effects)),
            0,
        );
        let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        let partitions =
            partitions.map(|partition| format!("; partition {}", outcome(partition.error_code)));
        self.output
            .push(outcome(response.error_code) + &joined(partitions, ""));
    }

    pub(super) fn delete(&mut self, command: &Command) {
        let result = self
            .broker
            .run(|groups, env, effects| groups.delete(env, &command.group(), effects));
        self.at_versions(0, 3, |_, version| {
            outcome(sent(result.clone(), version).error_code)
        });
    }

    /// Tries ConsumerGroupDescribe and falls back on DescribeGroups, as Java's admin client does.
    pub(super) fn describe(&mut self, command: &Command) {
        let group = self
            .broker
            .groups
            .consumer_describe(&self.broker.env(), &command.group());
        sent(group.clone(), 0);
        if group.error_code == 0 {
            let (state, assignor) = (&group.group_state, &group.assignor_name);
            self.output.push(format!(
                "consumer {state} in epoch {}, {assignor} target of epoch {}",
                group.group_epoch, group.assignment_epoch
            ));
            for member in sent(group, 1).members {
                let [has, target] =
                    [member.assignment, member.target_assignment].map(|assignment| {
                        show_topics(
                            assignment
                                .topic_partitions
                                .into_iter()
                                .map(|topic| (topic.topic_name.0, topic.partitions)),
                        )
                    });
                let kind = if member.member_type == 0 {
                    " (classic)"
                } else {
                    ""
                };
                self.output.push(format!(
                    "  {}{kind} in epoch {} has {has} of {target}",
                    self.name_of(&member.member_id),
                    member.member_epoch
                ));
            }
            return;
        }
        self.at_versions(0, 6, |script, version| {
            let group = sent(
                script
                    .broker
                    .groups
                    .describe(&caller("", version), &command.group()),
                version,
            );
            let members = group.members.iter().map(|member| {
                let assigned =
                    parse_assignment(&script.broker.env(), &member.member_assignment).unwrap();
                format!(
                    "; {} has {}",
                    script.name_of(&member.member_id),
                    script.show(&assigned)
                )
            });
            let error = if group.error_code == 0 {
                "classic".into()
            } else {
                outcome(group.error_code)
            };
            format!("{error} {} {}", group.group_state, group.protocol_data)
                .trim_end()
                .to_owned()
                + &joined(members, "")
        });
    }

    pub(super) fn list(&mut self, command: &Command) {
        let filter = |key| {
            command
                .list(key)
                .unwrap_or_default()
                .into_iter()
                .map(copy)
                .collect()
        };
        let request = ListGroupsRequest::default()
            .with_states_filter(filter("states"))
            .with_types_filter(filter("types"));
        let response = ListGroupsResponse::default().with_groups(self.broker.groups.list(&request));
        (0..5).for_each(|version| _ = sent(response.clone(), version));
        let groups = sent(response, 5).groups.into_iter().map(|group| {
            format!(
                "{} {} {} {:?}",
                group.group_id.0, group.group_type, group.group_state, group.protocol_type
            )
        });
        self.output.push(format!("[{}]", joined(groups, "; ")));
    }

    /// Prints the first version's answer, and each later one that differs from the one before.
    fn at_versions(&mut self, first: i16, last: i16, answer: impl Fn(&Self, i16) -> String) {
        let mut previous = answer(self, first);
        self.output.push(previous.clone());
        for version in first + 1..=last {
            let line = answer(self, version);
            if line != previous {
                self.output.push(format!("from v{version}: {line}"));
            }
            previous = line;
        }
    }

    fn topic_id(&self, name: &str) -> Uuid {
        self.broker
            .image
            .topic(name)
            .map_or(Uuid::max(), |topic| topic.id.0)
    }
}
