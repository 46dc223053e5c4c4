//! Moves one member towards its target, such that no partition ever has two owners.

use super::{ConsumerGroup, Timer};
use crate::coordinator::group::context::{Env, Step};
use crate::coordinator::group::record::{
    ConsumerRecord, CurrentAssignment, HeldPartitions, MemberMetadata, Partitions, Progress,
};
use crate::coordinator::group::text::Name;
use crate::types::PartitionKey;

impl ConsumerGroup {
    /// Takes in what a member says about itself, and what it `owned` if it said so.
    /// Returns whether its assigned partitions changed.
    pub(super) fn update_member(
        &mut self,
        step: &mut Step,
        id: &Name,
        metadata: MemberMetadata,
        owned: Option<&Partitions>,
    ) -> bool {
        let resubscribed = self.put_member(step, id, metadata);
        self.update_target(step, resubscribed);
        self.restart_session(step.env, &step.group_id, id);
        let member = &self.members.by_id[id];
        if self.is_settled(&member.current) && !resubscribed {
            return false;
        }
        let next = self.next_assignment(step.env, id, owned);
        let Some(next) = next.filter(|next| *next != member.current) else {
            return false;
        };
        let changed = !next.assigned.keys().eq(member.current.assigned.keys());
        if next.progress == Progress::Revoking {
            self.timers.set(
                Timer::Rebalance(id.clone()),
                step.after_ms(member.metadata.rebalance_timeout_ms),
            );
        } else {
            self.timers.cancel(&Timer::Rebalance(id.clone()));
        }
        self.write(step, ConsumerRecord::Current(id.clone(), Some(next)));
        changed
    }

    pub(super) fn is_settled(&self, current: &CurrentAssignment) -> bool {
        current.progress == Progress::Stable && current.epoch == self.target_epoch.epoch
    }

    /// `None` while the member has not given up what it was told to.
    pub(super) fn next_assignment(
        &self,
        env: &Env,
        id: &Name,
        owned: Option<&Partitions>,
    ) -> Option<CurrentAssignment> {
        let member = &self.members.by_id[id];
        let current = &member.current;
        let may_own_any = |partitions: &HeldPartitions| {
            partitions
                .keys()
                .any(|key| owned.is_none_or(|owned| owned.contains(key)))
        };
        if may_own_any(&current.revoking) {
            return None;
        }
        // The target may be older than the member's subscription.
        let subscribed = |key: &&PartitionKey| {
            let topic = env.image.topic_by_id(key.topic);
            topic.is_some_and(|topic| self.subscribes(&member.metadata, topic.name.as_bytes()))
        };
        let target: Partitions = self
            .target_of(id)
            .iter()
            .filter(subscribed)
            .copied()
            .collect();
        let (mut assigned, revoking): (HeldPartitions, HeldPartitions) = current
            .assigned
            .iter()
            .partition(|(key, _)| target.contains(key));
        if may_own_any(&revoking) {
            return Some(CurrentAssignment {
                progress: Progress::Revoking,
                assigned,
                revoking,
                ..*current
            });
        }
        let epoch = self.target_epoch.epoch;
        let mut progress = Progress::Stable;
        for key in target {
            match self.owners.get(&key) {
                Some(owner) if owner != id => progress = Progress::Waiting,
                _ => _ = assigned.entry(key).or_insert(epoch),
            }
        }
        let previous_epoch = if epoch == current.epoch {
            current.previous_epoch
        } else {
            current.epoch
        };
        Some(CurrentAssignment {
            epoch,
            previous_epoch,
            progress,
            assigned,
            revoking: HeldPartitions::new(),
        })
    }
}
