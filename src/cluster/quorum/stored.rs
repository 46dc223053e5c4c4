//! The payloads of the quorum's frames, in types of our own, so that openraft's may change.
//!
//! A frame of the log holds a `Vec<Item>`. The one frame of a snapshot holds a `Snapshot`.

use std::collections::BTreeSet;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias::SnapshotMetaOf;
use openraft::{EmptyNode, EntryPayload, Membership, StoredMembership};
use serde::{Deserialize, Serialize};

use super::{Change, Types};
use crate::cluster::record::Record;

type RaftVote = openraft::Vote<LeaderId<u64, u64>>;
type RaftLogId = openraft::LogId<LeaderId<u64, u64>>;
type RaftMembers = Membership<u64, EmptyNode>;
type RaftEntry = openraft::Entry<LeaderId<u64, u64>, EntryPayload<Change, RaftMembers>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Item {
    /// Replaces any earlier vote.
    Vote(Vote),
    Entry(Entry),
    /// The entries up to this one live on only in the snapshot.
    Purged(LogId),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Vote {
    term: u64,
    node: u64,
    committed: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LogId {
    term: u64,
    leader: u64,
    pub index: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: LogId,
    payload: Payload,
}

#[derive(Clone, Serialize, Deserialize)]
enum Payload {
    /// What a new leader writes first.
    Blank,
    Change(Change),
    Members(Members),
}

#[derive(Clone, Serialize, Deserialize)]
struct Members {
    /// Two sets while the voters change, otherwise one.
    voters: Vec<BTreeSet<u64>>,
    /// Voters and learners.
    nodes: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    last_applied: Option<LogId>,
    members_since: Option<LogId>,
    members: Members,
    pub records: Vec<Record>,
}

impl Snapshot {
    pub fn new(meta: &SnapshotMetaOf<Types>, records: Vec<Record>) -> Self {
        Self {
            last_applied: meta.last_log_id.map(Into::into),
            members_since: meta.last_membership.log_id().map(Into::into),
            members: meta.last_membership.membership().into(),
            records,
        }
    }

    pub fn meta(&self) -> SnapshotMetaOf<Types> {
        let since = self.members_since.map(Into::into);
        SnapshotMetaOf::<Types> {
            last_log_id: self.last_applied.map(Into::into),
            last_membership: StoredMembership::new(since, self.members.clone().into()),
        }
    }
}

impl From<RaftVote> for Vote {
    fn from(vote: RaftVote) -> Self {
        Self {
            term: vote.leader_id.term,
            node: vote.leader_id.node_id,
            committed: vote.committed,
        }
    }
}

impl From<Vote> for RaftVote {
    fn from(vote: Vote) -> Self {
        Self {
            committed: vote.committed,
            ..Self::new(vote.term, vote.node)
        }
    }
}

impl From<RaftLogId> for LogId {
    fn from(id: RaftLogId) -> Self {
        Self {
            term: id.leader_id.term,
            leader: id.leader_id.node_id,
            index: id.index,
        }
    }
}

impl From<LogId> for RaftLogId {
    fn from(id: LogId) -> Self {
        let leader = LeaderId {
            term: id.term,
            node_id: id.leader,
        };
        Self::new(leader, id.index)
    }
}

impl From<RaftEntry> for Entry {
    fn from(entry: RaftEntry) -> Self {
        Self {
            id: entry.log_id.into(),
            payload: match entry.payload {
                EntryPayload::Blank => Payload::Blank,
                EntryPayload::Normal(change) => Payload::Change(change),
                EntryPayload::Membership(members) => Payload::Members((&members).into()),
            },
        }
    }
}

impl From<Entry> for RaftEntry {
    fn from(entry: Entry) -> Self {
        Self {
            log_id: entry.id.into(),
            payload: match entry.payload {
                Payload::Blank => EntryPayload::Blank,
                Payload::Change(change) => EntryPayload::Normal(change),
                Payload::Members(members) => EntryPayload::Membership(members.into()),
            },
        }
    }
}

impl From<&RaftMembers> for Members {
    fn from(members: &RaftMembers) -> Self {
        Self {
            voters: members.get_joint_config().clone(),
            nodes: members.nodes().map(|(id, _)| *id).collect(),
        }
    }
}

impl From<Members> for RaftMembers {
    fn from(members: Members) -> Self {
        Self::new_with_defaults(members.voters, members.nodes)
    }
}
