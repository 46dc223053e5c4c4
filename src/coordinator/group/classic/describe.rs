//! What a classic group shows to administrators and to the expiry of offsets.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};

use super::{ClassicGroup, Phase};
use crate::coordinator::group::embedded::{CONSUMER, Subscription};
use crate::coordinator::group::text::Name;
use crate::types::Timestamp;

impl ClassicGroup {
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::PreparingRebalance => "PreparingRebalance",
            Phase::CompletingRebalance => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    /// Subscriptions and assignments are shown only while they are in force.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = self
            .protocol
            .as_ref()
            .filter(|_| self.phase == Phase::Stable);
        let members = self.members().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.profile.instance_id.clone())
                .with_client_id(member.profile.client_id.clone())
                .with_client_host(member.profile.client_host.clone())
                .with_member_metadata(member.profile.metadata(protocol))
                .with_member_assignment(
                    protocol
                        .map(|_| member.assignment.clone())
                        .unwrap_or_default(),
                )
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(members.collect())
    }

    /// `None` if there are members whose subscriptions the broker cannot read.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Name>> {
        if !self.is_empty() && self.protocol_type != *CONSUMER {
            return None;
        }
        let mut topics = BTreeSet::new();
        for (_, member) in self.members() {
            topics.extend(
                Subscription::parse(&member.profile.protocols)?
                    .fields
                    .topics,
            );
        }
        Some(topics)
    }

    pub fn is_rebalancing(&self) -> bool {
        !matches!(self.phase, Phase::Empty | Phase::Stable)
    }

    /// When the last member went, if there ever was one and there is none now.
    pub fn empty_since(&self) -> Option<Timestamp> {
        let stored = self.stored.as_ref().filter(|_| self.is_empty());
        stored.map(|stored| stored.written_at)
    }
}
