//! Chooses a record's partition as Kafka's Java producer does.

use crate::types::PartitionId;

pub struct Partitioner {
    partitions: usize,
    batch_bytes: usize,
    /// Records without a key stay on one partition until they have filled a batch (KIP-794).
    sticky: usize,
    sticky_bytes: usize,
}

impl Partitioner {
    /// `first` should be random, so that short-lived producers spread too.
    pub fn new(partitions: usize, batch_bytes: usize, first: usize) -> Self {
        Self {
            partitions,
            batch_bytes,
            sticky: first % partitions,
            sticky_bytes: 0,
        }
    }

    pub fn choose(&mut self, key: Option<&[u8]>, record_bytes: usize) -> PartitionId {
        if let Some(key) = key {
            return PartitionId(((murmur2(key) & 0x7fff_ffff) as usize % self.partitions) as i32);
        }
        if self.sticky_bytes >= self.batch_bytes {
            (self.sticky, self.sticky_bytes) = ((self.sticky + 1) % self.partitions, 0);
        }
        self.sticky_bytes += record_bytes;
        PartitionId(self.sticky as i32)
    }
}

/// 32-bit MurmurHash2 with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ (word >> 24)).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        let word = tail
            .iter()
            .rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MIX);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MIX);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The partitions are those that Kafka 4.4's console producer chose among 97.
    #[test]
    fn keys_go_where_java_puts_them() {
        let keys = ["a", "ab", "abc", "abcd", "abcde", "device-17", "größer"];
        let mut partitioner = Partitioner::new(97, 100, 0);
        let chosen = keys.map(|key| partitioner.choose(Some(key.as_bytes()), 0).0);
        assert_eq!(chosen, [49, 36, 77, 5, 67, 3, 8]);
    }

    #[test]
    fn records_without_a_key_move_on_after_a_batch() {
        let mut partitioner = Partitioner::new(3, 100, 5);
        let chosen = [60; 5].map(|bytes| partitioner.choose(None, bytes).0);
        assert_eq!(chosen, [2, 2, 0, 0, 1]);
    }
}
