//! Orders changes and makes them durable, with openraft.

mod file;
mod log;
mod machine;
mod network;
mod snapshots;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use openraft::{EmptyNode, Raft, SnapshotPolicy};
use serde::{Deserialize, Serialize};

pub use self::file::FileError;
use self::log::Log;
use self::machine::Machine;
use self::network::NoPeers;
use self::snapshots::Snapshots;
use super::feed::Feed;
use super::record::Record;
use crate::types::NodeId;

openraft::declare_raft_types!(Types: D = Change, R = (), Node = EmptyNode);

/// Records that take effect together or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Change(Arc<[Record]>);

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records", self.0.len())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(
        "node.id is {node}, but the data directory belongs to node {owner}; \
         set node.id={owner} or use another directory"
    )]
    OtherNode { node: NodeId, owner: u64 },
    #[error("the metadata quorum failed: {0}")]
    Failed(String),
}

fn failed(cause: impl fmt::Display) -> QuorumError {
    QuorumError::Failed(cause.to_string())
}

/// Whether a quorum has been started in the directory.
pub(super) fn exists(dir: &Path) -> bool {
    file::LOG.path(dir).exists() || file::SNAPSHOT.path(dir).exists()
}

pub(super) struct Quorum {
    raft: Raft<Types, Machine>,
    snapshots: Snapshots,
}

impl Quorum {
    /// Returns once this node leads and `feed` has every change in the log.
    pub async fn open(node: NodeId, dir: Arc<Path>, feed: Arc<Feed>) -> Result<Self, QuorumError> {
        let (log, snapshots) = open_storage(dir).await?;
        let machine = Machine::new(snapshots.clone(), feed).await;
        let raft = Raft::new(voter_id(node), Arc::new(settings()), NoPeers, log, machine);
        let raft = raft.await.map_err(failed)?;
        let quorum = Self { raft, snapshots };
        match quorum.lead(node).await {
            Ok(()) => Ok(quorum),
            Err(error) => {
                quorum.shutdown().await;
                Err(error)
            }
        }
    }

    /// Returns once the records are durable and the feed's subscribers have acted on them.
    pub async fn commit(&self, records: Vec<Record>) -> Result<(), QuorumError> {
        let written = self.raft.client_write(Change(records.into())).await;
        written.map(drop).map_err(failed)
    }

    /// Resolves if the quorum stops by itself, as it does after any failed write or flush.
    pub async fn failure(&self) -> QuorumError {
        let wait = self.raft.wait(None);
        let stopped = wait.metrics(|now| now.running_state.is_err(), "stop").await;
        match stopped {
            Ok(metrics) => failed(metrics.running_state.expect_err("it has stopped")),
            Err(error) => failed(error),
        }
    }

    pub async fn shutdown(self) {
        if let Err(error) = self.raft.shutdown().await {
            tracing::error!("{}", failed(error));
        }
        // Lets a snapshot finish, so that nothing writes to the directory from here on.
        self.snapshots.newest().await;
    }

    async fn lead(&self, node: NodeId) -> Result<(), QuorumError> {
        let id = voter_id(node);
        let voters = self.raft.with_raft_state(|state| {
            BTreeSet::from_iter(state.membership_state.effective().voter_ids())
        });
        let voters = voters.await.map_err(failed)?;
        match voters.first() {
            None => {
                let members = BTreeMap::from([(id, EmptyNode::default())]);
                self.raft.initialize(members).await.map_err(failed)?;
            }
            // The only voter has nobody to wait for.
            Some(_) if voters.contains(&id) => {
                self.raft.trigger().elect(false).await.map_err(failed)?;
            }
            Some(&owner) => return Err(QuorumError::OtherNode { node, owner }),
        }
        // A leader's first entry follows all earlier ones, so they are applied when it is.
        let wait = self.raft.wait(None);
        let caught_up = wait.metrics(
            |now| {
                let leads = now.state.is_leader();
                let applied_by = now.last_applied.map(|entry| entry.leader_id);
                now.running_state.is_err() || leads && applied_by == Some(now.vote.leader_id)
            },
            "lead the quorum",
        );
        let metrics = caught_up.await.map_err(failed)?;
        metrics.running_state.map_err(failed)
    }
}

async fn open_storage(dir: Arc<Path>) -> Result<(Log, Snapshots), FileError> {
    let path = file::SNAPSHOT.path(&dir);
    let open = move || Ok::<_, FileError>((Log::open(dir.clone())?, Snapshots::open(dir)?));
    let (log, snapshots) = blocking(open).await?;
    if log.is_purged() && snapshots.newest().await.is_none() {
        return Err(FileError::Missing { path });
    }
    Ok((log, snapshots))
}

fn voter_id(node: NodeId) -> u64 {
    node.0.unsigned_abs().into()
}

fn settings() -> openraft::Config {
    openraft::Config {
        cluster_name: "corelog".into(),
        heartbeat_interval: 500,
        election_timeout_min: 1500,
        election_timeout_max: 3000,
        enable_pre_vote: Some(true),
        // `Quorum::lead` starts the election, also for a node that stopped in the middle of one.
        enable_leader_restore: Some(false),
        // Asks the machine after every entry; it knows when a snapshot is worth its cost.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(1),
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        ..Default::default()
    }
}

/// Keeps file-system calls off the control thread.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(call)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
