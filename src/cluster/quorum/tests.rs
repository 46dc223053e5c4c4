//! Runs openraft's own tests of a storage layer, which reach what a quorum of one never does.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{Log, Machine, Types, open_storage};

struct InTempDir;

impl StoreBuilder<Types, Log, Machine, TempDir> for InTempDir {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let (log, snapshots) = open_storage(dir.path().into()).await.unwrap();
        Ok((dir, log, Machine::new(snapshots, Default::default()).await))
    }
}

#[tokio::test]
async fn storage_keeps_openrafts_contract() {
    Suite::test_all(InTempDir).await.unwrap();
}
