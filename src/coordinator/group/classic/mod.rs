//! A group of the classic protocol, in which one member computes the assignment for all.
//!
//! Only the outcome of a rebalance is stored. After a reload the group is as its last completed
//! rebalance left it, and members that have moved on since are told to join again.

mod describe;
mod join;
mod request;
mod session;
mod storage;
mod sync;

pub use request::{Join, Profile, Waiter, check_group_id};
pub use sync::{accepted_sync, refused_sync};

use std::collections::BTreeSet;

use bytes::Bytes;

use super::context::Ticket;
use super::record::StoredGroup;
use super::roster::{Identity, Roster};
use super::tally::Tally;
use super::text::Name;
use crate::coordinator::deadlines::Deadlines;
use crate::types::Timestamp;

#[derive(Debug, Default)]
pub struct ClassicGroup {
    stored: Option<StoredGroup>,
    phase: Phase,
    generation: i32,
    /// Empty for a group that only holds offsets.
    protocol_type: Name,
    protocol: Option<Name>,
    leader: Option<Name>,
    members: Roster<Member>,
    /// Ids handed out with MEMBER_ID_REQUIRED whose clients have not come back yet.
    invited: BTreeSet<Name>,
    protocols: Tally,
    /// How many members have a JoinGroup waiting.
    joined: usize,
    /// Members that have not asked for their assignment in this generation.
    unsynced: BTreeSet<Name>,
    /// Present while the first rebalance of an empty group waits for more members.
    initial_delay: Option<InitialDelay>,
    timers: Deadlines<Timer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

#[derive(Debug)]
pub struct Member {
    pub profile: Profile,
    /// The group's generation, except right after a downgrade, when each member keeps its epoch.
    pub generation: i32,
    pub assignment: Bytes,
    join: Option<Waiter>,
    sync: Option<Ticket>,
}

impl Member {
    pub fn new(profile: Profile, generation: i32, assignment: Bytes) -> Self {
        Self {
            profile,
            generation,
            assignment,
            join: None,
            sync: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct InitialDelay {
    ends_by: Timestamp,
    someone_arrived: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// Ends the wait for joins while a rebalance is prepared, and the wait for syncs after that.
    Rebalance,
    /// Of a member or an invited id. It does not run while the member waits for an answer.
    Session(Name),
}

impl ClassicGroup {
    pub fn is_empty(&self) -> bool {
        self.members.by_id.is_empty()
    }

    /// Whether this is indistinguishable from a group that never existed.
    pub fn is_vacant(&self) -> bool {
        self.is_empty() && self.invited.is_empty() && self.stored.is_none()
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &Name {
        &self.protocol_type
    }

    pub fn has_no_room_for(&self, who: Identity, max_size: usize) -> bool {
        self.members.has_no_room_for(who, max_size)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (&Name, &Member)> {
        self.members.by_id.iter()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    fn member_mut(&mut self, id: &Name) -> &mut Member {
        self.members
            .by_id
            .get_mut(id)
            .expect("the member was looked up before")
    }

    fn insert_member(&mut self, id: Name, member: Member) {
        self.protocols.add(member.profile.protocol_names());
        if let Some(instance_id) = &member.profile.instance_id {
            self.members
                .instances
                .insert(instance_id.clone(), id.clone());
        }
        self.members.by_id.insert(id, member);
    }
}
