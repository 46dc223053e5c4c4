//! Makes up the keys and values of records.

use std::io::Write;

use fastrand::Rng;

use crate::bench::workload::{Content, Keys};
use crate::client::partitioner::Partitioner;

const MIN_KEY_COUNT: usize = 100_000;
/// Enough that no partition stays without a key.
const KEYS_PER_PARTITION: usize = 64;
pub const KEY_BYTES: usize = 12;

/// The keys that Kafka's partitioner sends to one partition.
#[derive(Clone, Default)]
pub struct PartitionKeys {
    ranks: Vec<usize>,
    /// The weight of the keys up to and including each.
    cumulative: Vec<f64>,
}

impl PartitionKeys {
    pub fn deal(keys: Keys, partitions: usize) -> Vec<Self> {
        let mut partitioner = Partitioner::new(partitions, 0, 0);
        let mut dealt = vec![Self::default(); partitions];
        for rank in 1..=MIN_KEY_COUNT.max(partitions * KEYS_PER_PARTITION) {
            let own = &mut dealt[partitioner.choose(Some(&key(rank)), 0).0 as usize];
            let weight = if keys == Keys::Skewed {
                1.0 / rank as f64
            } else {
                1.0
            };
            own.ranks.push(rank);
            own.cumulative.push(own.weight() + weight);
        }
        dealt
    }

    pub fn weight(&self) -> f64 {
        self.cumulative.last().copied().unwrap_or(0.0)
    }

    pub fn draw(&self, rng: &mut Rng) -> Vec<u8> {
        let point = rng.f64() * self.weight();
        key(self.ranks[self.cumulative.partition_point(|weight| *weight < point)])
    }
}

fn key(rank: usize) -> Vec<u8> {
    format!("user-{rank:07}").into()
}

pub fn value(content: Content, bytes: usize, rng: &mut Rng) -> Vec<u8> {
    match content {
        Content::Random { constant_percent } => {
            let mut value = vec![0; bytes];
            rng.fill(&mut value[bytes * constant_percent / 100..]);
            value
        }
        Content::Json => {
            let mut value = b"[".to_vec();
            while value.len() < bytes {
                write_event(&mut value, rng);
            }
            value.truncate(bytes);
            value
        }
    }
}

/// Fixed names, words from short lists and random numbers, as in a log of web events.
fn write_event(out: &mut Vec<u8>, rng: &mut Rng) {
    let mut pick = |words: [&'static str; 4]| words[rng.usize(..words.len())];
    let action = pick(["page_view", "add_to_cart", "search", "checkout"]);
    let device = pick(["android", "ios", "desktop", "tablet"]);
    let region = pick(["eu-west", "us-east", "ap-south", "sa-east"]);
    write!(
        out,
        r#"{{"action":"{action}","user_id":{},"session":"{:08x}","time_ms":{},"device":"{device}","region":"{region}","path":"/products/{}","status":200,"duration_ms":{}}},"#,
        rng.u32(..1_000_000),
        rng.u32(..),
        1_800_000_000_000 + rng.u64(..60_000),
        rng.u32(..5000),
        rng.u32(..900),
    )
    .expect("a vector takes every write");
}
