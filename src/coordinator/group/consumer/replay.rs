//! The one writer of a consumer group's durable state, for loading and for live changes alike.

use std::mem;

use super::{Census, ConsumerGroup};
use crate::coordinator::group::context::Step;
use crate::coordinator::group::record::{ConsumerRecord, CurrentAssignment, MemberMetadata};
use crate::coordinator::group::text::Name;

impl ConsumerGroup {
    pub fn write(&mut self, step: &mut Step, record: ConsumerRecord) {
        step.append(record.encode(&step.group_id));
        self.replay(record);
    }

    /// Compaction leaves records in any order, so none relies on another having come first.
    pub fn replay(&mut self, record: ConsumerRecord) {
        match record {
            ConsumerRecord::Epoch(epoch) => self.epoch = epoch.unwrap_or_default(),
            ConsumerRecord::TargetEpoch(epoch) => self.target_epoch = epoch.unwrap_or_default(),
            ConsumerRecord::Target(id, Some(target)) => _ = self.targets.insert(id, target),
            ConsumerRecord::Target(id, None) => _ = self.targets.remove(&id),
            ConsumerRecord::Regex(regex, Some(topics)) => _ = self.regexes.insert(regex, topics),
            ConsumerRecord::Regex(regex, None) => _ = self.regexes.remove(&regex),
            ConsumerRecord::Current(id, None) if !self.members.by_id.contains_key(&id) => {}
            ConsumerRecord::Current(id, current) => {
                self.set_current(&id, current.unwrap_or_default())
            }
            ConsumerRecord::Member(id, Some(metadata)) => self.set_metadata(&id, metadata),
            ConsumerRecord::Member(id, None) => {
                self.set_current(&id, CurrentAssignment::default());
                self.set_metadata(&id, MemberMetadata::default());
                self.members.by_id.remove(&id);
            }
        }
    }

    /// Deletes every record of the group.
    pub fn erase(mut self, step: &mut Step) {
        for id in self.members.by_id.keys().cloned().collect::<Vec<_>>() {
            self.erase_member(step, &id);
        }
        for regex in self.regexes.keys().cloned().collect::<Vec<_>>() {
            self.write(step, ConsumerRecord::Regex(regex, None));
        }
        self.write(step, ConsumerRecord::TargetEpoch(None));
        self.write(step, ConsumerRecord::Epoch(None));
    }

    fn set_metadata(&mut self, id: &Name, metadata: MemberMetadata) {
        let member = self.members.by_id.entry(id.clone()).or_default();
        let old = mem::replace(&mut member.metadata, metadata);
        self.census.remove(&old);
        self.census.add(&member.metadata);
        let instances = &mut self.members.instances;
        if let Some(instance_id) = old.instance_id.filter(|old| instances.get(old) == Some(id)) {
            instances.remove(&instance_id);
        }
        if let Some(instance_id) = &member.metadata.instance_id {
            instances.insert(instance_id.clone(), id.clone());
        }
    }

    fn set_current(&mut self, id: &Name, current: CurrentAssignment) {
        let member = self.members.by_id.entry(id.clone()).or_default();
        for key in member.current.held() {
            if self.owners.get(key) == Some(id) {
                self.owners.remove(key);
            }
        }
        self.owners
            .extend(current.held().map(|key| (*key, id.clone())));
        member.current = current;
    }

    #[cfg(test)]
    pub fn durable_state(&self) -> String {
        let Self {
            epoch,
            target_epoch,
            members,
            targets,
            regexes,
            owners,
            census,
            ..
        } = self;
        format!(
            "{epoch:?} {target_epoch:?} {members:?} {targets:?} {regexes:?} {owners:?} {census:?}"
        )
    }
}

impl Census {
    fn add(&mut self, member: &MemberMetadata) {
        self.topics.add(&member.topics);
        self.regexes.add(&member.regex);
        self.assignors.add(&member.assignor);
        if let Some(classic) = &member.classic {
            self.classic_protocols
                .add(classic.protocols.iter().map(|protocol| &protocol.name));
            self.classic_members += 1;
        }
    }

    fn remove(&mut self, member: &MemberMetadata) {
        self.topics.remove(&member.topics);
        self.regexes.remove(&member.regex);
        self.assignors.remove(&member.assignor);
        if let Some(classic) = &member.classic {
            self.classic_protocols
                .remove(classic.protocols.iter().map(|protocol| &protocol.name));
            self.classic_members -= 1;
        }
    }
}
