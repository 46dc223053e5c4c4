//! Converts a group with members from one protocol to the other, without taking their partitions.

use std::mem;

use kafka_protocol::ResponseError;

use super::classic::{self, ClassicGroup, Profile};
use super::consumer::{ConsumerGroup, classic_metadata, group_is_full};
use super::context::{Env, Step};
use super::embedded::{CONSUMER, Subscription, parse_assignment};
use super::record::{
    ConsumerRecord, CurrentAssignment, GroupEpoch, HeldPartitions, Partitions, Progress,
    TargetEpoch,
};
use super::roster::Identity;
use crate::cluster::Refusal;
use crate::config::MigrationPolicy;

/// Makes way for the first member of the consumer protocol. A refusal changes nothing.
pub fn upgrade(
    step: &mut Step,
    classic: &mut ClassicGroup,
    who: Identity,
) -> Result<ConsumerGroup, Refusal> {
    let records = if classic.is_empty() {
        Vec::new()
    } else {
        upgrade_records(step.env, classic, who)?
    };
    mem::take(classic).erase(step);
    let mut group = ConsumerGroup::default();
    records
        .into_iter()
        .for_each(|record| group.write(step, record));
    group.loaded(step.env, &step.group_id);
    Ok(group)
}

fn upgrade_records(
    env: &Env,
    classic: &ClassicGroup,
    who: Identity,
) -> Result<Vec<ConsumerRecord>, Refusal> {
    let settings = &env.config.groups;
    let refuse = |cause| {
        Refusal::new(
            ResponseError::GroupIdNotFound,
            format!("the group is classic and cannot be upgraded: {cause}"),
        )
    };
    if !matches!(
        settings.consumer_migration_policy,
        MigrationPolicy::Upgrade | MigrationPolicy::Bidirectional
    ) {
        return Err(refuse("group.consumer.migration.policy forbids it"));
    }
    if *classic.protocol_type() != *CONSUMER {
        return Err(refuse("its members are not consumers"));
    }
    if classic.members().len() > settings.consumer_max_size {
        return Err(refuse("it is larger than group.consumer.max.size"));
    }
    if classic.has_no_room_for(who, settings.consumer_max_size) {
        return Err(group_is_full());
    }

    let mut members = Vec::new();
    let mut taken = Partitions::new();
    for (id, member) in classic.members() {
        let parsed = Subscription::parse(&member.profile.protocols)
            .zip(parse_assignment(env, &member.assignment));
        let (subscription, mut assigned) =
            parsed.ok_or_else(|| refuse("its members use an assignor with a format of its own"))?;
        assigned.retain(|key| taken.insert(*key));
        members.push((id, member, subscription, assigned));
    }

    let epoch = classic.generation().max(GroupEpoch::default().epoch);
    let mut records = vec![
        ConsumerRecord::Epoch(Some(GroupEpoch {
            epoch,
            ..GroupEpoch::default()
        })),
        ConsumerRecord::TargetEpoch(Some(TargetEpoch {
            epoch,
            ..TargetEpoch::default()
        })),
    ];
    for (id, member, subscription, assigned) in members {
        // In the middle of a cooperative rebalance, a member holds more than it is assigned.
        let unassigned = subscription
            .owned(env)
            .into_iter()
            .filter(|key| taken.insert(*key));
        let revoking: HeldPartitions = unassigned.map(|key| (key, member.generation)).collect();
        let current = CurrentAssignment {
            epoch: member.generation,
            previous_epoch: member.generation,
            progress: if revoking.is_empty() {
                Progress::Stable
            } else {
                Progress::Revoking
            },
            assigned: assigned
                .iter()
                .map(|key| (*key, member.generation))
                .collect(),
            revoking,
        };
        let metadata = classic_metadata(member.profile.clone(), &subscription);
        records.push(ConsumerRecord::Member(id.clone(), Some(metadata)));
        records.push(ConsumerRecord::Target(id.clone(), Some(assigned)));
        records.push(ConsumerRecord::Current(id.clone(), Some(current)));
    }
    Ok(records)
}

pub fn should_downgrade(env: &Env, group: &ConsumerGroup) -> bool {
    let settings = &env.config.groups;
    group.has_only_classic_members()
        && matches!(
            settings.consumer_migration_policy,
            MigrationPolicy::Downgrade | MigrationPolicy::Bidirectional
        )
        && group.members().len() <= settings.classic_max_size
}

/// Hands the group back to its classic members, who then rebalance.
pub fn downgrade(step: &mut Step, group: ConsumerGroup) -> ClassicGroup {
    let members = group.members().filter_map(|(id, member)| {
        let metadata = member.metadata.clone();
        let support = metadata.classic?;
        let subscription = Subscription::parse(&support.protocols)?;
        let assignment = subscription.assignment(
            step.env,
            member
                .current
                .held()
                .copied()
                .collect::<Partitions>()
                .iter(),
        );
        let profile = Profile {
            instance_id: metadata.instance_id,
            client_id: metadata.client_id,
            client_host: metadata.client_host,
            session_timeout_ms: support.session_timeout_ms,
            rebalance_timeout_ms: metadata.rebalance_timeout_ms,
            protocols: support.protocols,
        };
        Some((
            id.clone(),
            classic::Member::new(profile, member.current.epoch, assignment),
        ))
    });
    let (generation, members) = (group.epoch(), members.collect());
    group.erase(step);
    ClassicGroup::adopt(step, generation, members)
}
