//! The latest offset of each key, within a limit on memory.

use foldhash::HashMap;

use crate::types::Offset;

/// An entry and its control byte, in a table that keeps an eighth of its slots free.
const SLOT_BYTES: usize = (size_of::<(Box<[u8]>, Offset)>() + 1) * 8 / 7 + 1;

/// Holds whole keys: with hashes alone, a collision would delete a live record.
pub struct KeyMap {
    latest: HashMap<Box<[u8]>, Offset>,
    key_bytes: usize,
    max_bytes: usize,
}

impl KeyMap {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            latest: HashMap::default(),
            key_bytes: 0,
            max_bytes,
        }
    }

    /// False if there is no room. There is always room for one key, so every pass advances.
    pub fn insert(&mut self, key: &[u8], offset: Offset) -> bool {
        if let Some(latest) = self.latest.get_mut(key) {
            *latest = offset;
            return true;
        }
        // The allocator rounds sizes up.
        let key_bytes = self.key_bytes + (key.len() + key.len() / 8).next_multiple_of(16);
        // While the table doubles, the old one is there too.
        let capacity = self.latest.capacity();
        let slots = capacity * if self.latest.len() == capacity { 3 } else { 1 };
        let has_room = self.latest.is_empty() || key_bytes + slots * SLOT_BYTES <= self.max_bytes;
        if has_room {
            self.key_bytes = key_bytes;
            self.latest.insert(key.into(), offset);
        }
        has_room
    }

    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(key).is_some_and(|latest| *latest > offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_is_within_its_limit_and_still_follows_known_keys() {
        let mut map = KeyMap::new(100_000);
        let key = |number: i64| format!("a key of 32 bytes, number {number:06}");
        let count = (0..).find(|it| !map.insert(key(*it).as_bytes(), Offset(*it)));
        let count = count.unwrap() as usize;
        assert!(count > 500 && count * 32 + map.latest.capacity() * SLOT_BYTES <= 100_000);
        assert!(!map.has_later(key(7).as_bytes(), Offset(7)));
        assert!(map.insert(key(7).as_bytes(), Offset(5000)));
        assert!(map.has_later(key(7).as_bytes(), Offset(7)));
        assert!(KeyMap::new(10).insert(&[0; 100], Offset(0)));
    }
}
