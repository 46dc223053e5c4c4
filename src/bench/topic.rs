//! What a run asks about its topic, and does to its files.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::fs::{Advice, fadvise};

use super::load::ledger::{Cleanup, PartitionWritten, Written};
use super::load::producer::Producer;
use super::load::shared::Shared;
use super::workload::Workload;
use crate::client::offsets::Place;
use crate::client::{Client, Offsets, Result};
use crate::types::PartitionId;

/// What a run may take beside its warm-up and duration.
const SLACK: Duration = Duration::from_secs(3600);

/// Waits until every partition of a new topic is served, and finds out what may be removed from it.
pub fn await_ready(client: &mut Client, topic: &str, workload: &Workload) -> Result<Cleanup> {
    client.await_topic(topic, false)?;
    locate(client, topic, workload, Place::End)?;
    let settings = client.topic_settings(topic, true)?;
    let has_policy = |policy| {
        settings
            .get("cleanup.policy")
            .is_some_and(|it| it.contains(policy))
    };
    let limit = |name| {
        settings
            .get(name)
            .and_then(|value| value.parse::<u64>().ok())
    };
    let longest_run = workload.warm_up + workload.duration + SLACK;
    let expires_by_age =
        limit("retention.ms").is_some_and(|ms| Duration::from_millis(ms) < longest_run);
    Ok(Cleanup {
        expires: has_policy("delete") && (expires_by_age || limit("retention.bytes").is_some()),
        compacts: has_policy("compact"),
    })
}

pub fn locate(
    client: &mut Client,
    topic: &str,
    workload: &Workload,
    place: Place,
) -> Result<Offsets> {
    let partitions: Vec<_> = (0..workload.partitions as i32).map(PartitionId).collect();
    client.locate(topic, &partitions, place)
}

/// Gathers what finished producers were told. `ends` are those of the partitions' logs.
pub fn written(shared: &Shared, producers: &[Producer], ends: &Offsets) -> Written {
    let Shared {
        workload, batches, ..
    } = shared;
    let partitions = ends.values().enumerate().map(|(partition, &end)| {
        let mut written = PartitionWritten {
            end,
            records: vec![0; producers.len()],
            ..Default::default()
        };
        for producer in producers {
            written.records[producer.index] =
                producer.acknowledged[partition] * workload.records_per_batch;
        }
        for variant in 0..batches.variants {
            let template = batches.choose(0, partition, variant as u64);
            let newest = producers
                .iter()
                .filter_map(|producer| *producer.newest.get(template)?);
            let Some(base) = newest.max() else { continue };
            for (key, delta) in batches.templates[template].keys.iter().zip(0..) {
                let newest = written.newest.entry(key.clone()).or_default();
                *newest = (base + delta).max(*newest);
            }
        }
        written
    });
    Written(partitions.collect())
}

/// Drops the topic's files under a broker's `data_dir` from the page cache.
pub fn evict(data_dir: &Path, topic: &str) -> anyhow::Result<()> {
    let files = evict_under(data_dir, &format!("{topic}-"), false).with_context(|| {
        format!(
            "cannot drop the files under {} from the page cache",
            data_dir.display()
        )
    })?;
    ensure!(
        files > 0,
        "{} has no files of the topic; name the broker's log directory",
        data_dir.display()
    );
    Ok(())
}

fn evict_under(directory: &Path, prefix: &str, is_partition: bool) -> io::Result<usize> {
    let mut files = 0;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files += evict_under(
                &entry.path(),
                prefix,
                entry.file_name().to_string_lossy().starts_with(prefix),
            )?;
        } else if is_partition {
            let file = File::open(entry.path())?;
            // Dirty pages would stay.
            file.sync_data()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
            files += 1;
        }
    }
    Ok(files)
}
