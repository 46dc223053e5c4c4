//! How members of a consumer group are timed, replaced and removed.

use super::{ConsumerGroup, Timer};
use crate::coordinator::group::context::{Env, Step, span};
use crate::coordinator::group::record::{ConsumerRecord, CurrentAssignment, Progress};
use crate::coordinator::group::text::Name;

impl ConsumerGroup {
    /// Starts the timers of a group that was replayed or converted.
    pub fn loaded(&mut self, env: &Env, group_id: &Name) {
        self.topics_changed = true;
        for id in self.members.by_id.keys().cloned().collect::<Vec<_>>() {
            self.restart_session(env, group_id, &id);
            let member = &self.members.by_id[&id];
            if member.current.progress == Progress::Revoking {
                self.timers.set(
                    Timer::Rebalance(id),
                    env.now + span(member.metadata.rebalance_timeout_ms),
                );
            }
        }
    }

    pub fn expire(&mut self, step: &mut Step) {
        while let Some(timer) = self.timers.pop_due(step.env.now) {
            match timer {
                Timer::Session(id) => self.remove_member(step, &id, "missed its session timeout"),
                Timer::Rebalance(id) => {
                    self.remove_member(step, &id, "missed its rebalance timeout")
                }
            }
        }
    }

    pub(super) fn restart_session(&mut self, env: &Env, group_id: &Name, id: &Name) {
        let timeout = match &self.members.by_id[id].metadata.classic {
            Some(classic) => span(classic.session_timeout_ms),
            None => env.group_settings(group_id).consumer_session_timeout,
        };
        self.timers
            .set(Timer::Session(id.clone()), env.now + timeout);
    }

    pub(super) fn remove_member(&mut self, step: &mut Step, id: &Name, reason: &str) {
        step.log_removal(id, reason);
        let regex = self.members.by_id[id].metadata.regex.clone();
        self.erase_member(step, id);
        self.forget_unused_regex(step, regex);
        self.advance_epoch(step);
    }

    /// Gives a restarted static member its old partitions under a new id, in the same group epoch.
    pub(super) fn replace_member(&mut self, step: &mut Step, old_id: &Name, id: &Name) {
        if id != old_id && self.members.by_id.contains_key(id) {
            self.remove_member(step, id, "came back as another instance");
        }
        let old = &self.members.by_id[old_id];
        let current = CurrentAssignment {
            epoch: 0,
            previous_epoch: 0,
            ..old.current.clone()
        };
        let records = [
            ConsumerRecord::Member(id.clone(), Some(old.metadata.clone())),
            ConsumerRecord::Target(id.clone(), Some(self.target_of(old_id).clone())),
            ConsumerRecord::Current(id.clone(), Some(current)),
        ];
        self.erase_member(step, old_id);
        records
            .into_iter()
            .for_each(|record| self.write(step, record));
    }

    pub(super) fn erase_member(&mut self, step: &mut Step, id: &Name) {
        self.write(step, ConsumerRecord::Current(id.clone(), None));
        self.write(step, ConsumerRecord::Target(id.clone(), None));
        self.write(step, ConsumerRecord::Member(id.clone(), None));
        self.timers.cancel(&Timer::Session(id.clone()));
        self.timers.cancel(&Timer::Rebalance(id.clone()));
    }
}
