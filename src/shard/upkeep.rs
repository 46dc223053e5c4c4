//! What a shard does by the clock.

use std::rc::Rc;
use std::time::Duration;

use super::{PARTITIONS_PER_SLICE, Partition, Shard};
use crate::config::BrokerConfig;
use crate::runtime::{sleep, spawn, timeout, yield_to_io};
use crate::types::Timestamp;

/// Bounds how long a change waits for a checkpoint.
const SWEEP_PERIOD: Duration = Duration::from_secs(15);
const MAX_PRODUCER_EXPIRY_PERIOD: Duration = Duration::from_secs(600);
const MIN_PERIOD: Duration = Duration::from_millis(10);

impl Shard {
    pub(super) fn start_upkeep(self: &Rc<Self>) {
        let shard = self.clone();
        spawn(async move {
            loop {
                sleep(SWEEP_PERIOD).await;
                shard
                    .stores
                    .iter()
                    .for_each(|store| store.sweep(Timestamp::now()));
            }
        });
        self.visit_partitions(
            |config| config.log_retention_check_interval,
            |partition, _, now| partition.store.apply_retention(&partition.log, now),
        );
        self.visit_partitions(
            |config| {
                config
                    .producer_id_expiration
                    .min(MAX_PRODUCER_EXPIRY_PERIOD)
            },
            |partition, config, now| {
                let expired = partition
                    .log
                    .borrow_mut()
                    .state
                    .producers
                    .expire(now, config.producer_id_expiration);
                if expired {
                    partition.store.touch(&partition.log);
                }
            },
        );
    }

    /// Calls `visit` on every partition, in short slices, once in each period.
    fn visit_partitions(
        self: &Rc<Self>,
        period: fn(&BrokerConfig) -> Duration,
        visit: fn(&Partition, &BrokerConfig, Timestamp),
    ) {
        let shard = self.clone();
        spawn(async move {
            while !shard.closed.get() {
                let (period, version) = (
                    period(shard.catalog().config()),
                    shard.settings_version.get(),
                );
                let changed = shard
                    .settings_changed
                    .until(|| shard.settings_version.get() != version);
                timeout(period.max(MIN_PERIOD), changed).await;
                let config = shard.catalog().config().clone();
                let keys: Vec<_> = shard.partitions.borrow().keys().copied().collect();
                for slice in keys
                    .chunks(PARTITIONS_PER_SLICE)
                    .take_while(|_| !shard.closed.get())
                {
                    let now = Timestamp::now();
                    for key in slice {
                        shard
                            .partitions
                            .borrow()
                            .get(key)
                            .inspect(|partition| visit(partition, &config, now));
                    }
                    yield_to_io().await;
                }
            }
        });
    }
}
