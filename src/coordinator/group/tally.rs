//! Counts how many members name each thing, so that no request has to visit all members.

use std::collections::BTreeMap;

use super::text::Name;

#[derive(Debug, Default)]
pub struct Tally(BTreeMap<Name, usize>);

impl Tally {
    pub fn add<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>) {
        for name in names {
            *self.0.entry(name.clone()).or_default() += 1;
        }
    }

    pub fn remove<'a>(&mut self, names: impl IntoIterator<Item = &'a Name>) {
        for name in names {
            match self.0.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.0.remove(name),
            }
        }
    }

    pub fn count(&self, name: &Name) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn most_common(&self) -> Option<&Name> {
        let most = self.0.iter().max_by_key(|(_, count)| **count);
        most.map(|(name, _)| name)
    }
}
