//! Which of the places that can set a key wins, and its value as a Rust type.

use std::str::FromStr;
use std::time::Duration;

use super::key::{Key, items};
use super::table::{self, BROKER};
use super::{DynamicBroker, Overrides};

/// Stands for "never", and can still be added to a clock reading.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Where a value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    DynamicBroker = 2,
    DynamicCluster = 3,
    StaticBroker = 4,
    Default = 5,
    Group = 8,
}

/// A value that one place gives to a key, possibly under another name.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
}

/// The broker's own places: its file and command line, and what was changed at run time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layers {
    pub fixed: Overrides,
    pub dynamic: DynamicBroker,
}

impl Layers {
    pub fn broker(&self) -> View<'_> {
        View {
            layers: self,
            table: BROKER,
            own: None,
        }
    }

    /// The settings of one topic or group, whose `overrides` count as coming from `source`.
    pub fn resource<'a>(
        &'a self,
        table: &'static [Key],
        overrides: &'a Overrides,
        source: Source,
    ) -> View<'a> {
        View {
            layers: self,
            table,
            own: Some((overrides, source)),
        }
    }

    fn candidates(&self, key: &'static Key) -> impl Iterator<Item = Candidate<'_>> {
        let given = [
            (&self.dynamic.node, Source::DynamicBroker),
            (&self.dynamic.cluster, Source::DynamicCluster),
            (&self.fixed, Source::StaticBroker),
        ];
        let given = given
            .into_iter()
            .filter_map(move |place| given_in(place, key));
        given.chain(default_of(key))
    }
}

fn given_in<'a>((place, source): (&'a Overrides, Source), key: &Key) -> Option<Candidate<'a>> {
    place.get(key.name).map(|value| Candidate {
        name: key.name,
        value,
        source,
    })
}

fn default_of<'a>(key: &Key) -> Option<Candidate<'a>> {
    key.default.map(|value| Candidate {
        name: key.name,
        value,
        source: Source::Default,
    })
}

/// The effective settings of one resource.
///
/// Values are checked before they are stored, so the typed readers panic only where the code
/// and the table disagree about a key.
pub struct View<'a> {
    layers: &'a Layers,
    pub table: &'static [Key],
    own: Option<(&'a Overrides, Source)>,
}

impl<'a> View<'a> {
    /// Every value that applies to `key`, strongest first.
    pub fn candidates(&self, key: &'static Key) -> Vec<Candidate<'a>> {
        let Some(own) = self.own else {
            return self.layers.candidates(key).collect();
        };
        let inherited = key
            .inherits
            .iter()
            .filter_map(|name| table::find(BROKER, name));
        let mut all: Vec<_> = given_in(own, key).into_iter().collect();
        all.extend(inherited.flat_map(|key| self.layers.candidates(key)));
        if all.is_empty() {
            all.extend(default_of(key));
        }
        all
    }

    /// The winning value in the key's own unit.
    pub fn value(&self, key: &'static Key) -> Option<String> {
        let winner = *self.candidates(key).first()?;
        let unit_ms = match winner.name.rsplit('.').next() {
            Some("hours") if winner.name != key.name => 3_600_000,
            Some("minutes") if winner.name != key.name => 60_000,
            _ => return Some(key.canonical(winner.value)),
        };
        let count: i64 = winner.value.parse().ok()?;
        Some((count * unit_ms).max(-1).to_string())
    }

    fn key(&self, name: &str) -> &'static Key {
        table::find(self.table, name).unwrap_or_else(|| panic!("{name} is not in the table"))
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        let parsed = self.value(self.key(name))?.parse();
        Some(parsed.unwrap_or_else(|_| panic!("the table lets {name} have a wrong type")))
    }

    pub fn get<T: FromStr>(&self, name: &str) -> T {
        self.optional(name)
            .unwrap_or_else(|| panic!("{name} has no default"))
    }

    /// `None` when only the default applies.
    pub fn explicit<T: FromStr>(&self, name: &str) -> Option<T> {
        let source = self.candidates(self.key(name)).first()?.source;
        (source != Source::Default).then(|| self.get(name))
    }

    /// `None` for a negative number, Kafka's mark for "no limit".
    pub fn limit<T: TryFrom<i64>>(&self, name: &str) -> Option<T> {
        let number: i64 = self.get(name);
        T::try_from(number).ok().filter(|_| number >= 0)
    }

    pub fn millis(&self, name: &str) -> Duration {
        let span = self.limit(name).map_or(CENTURY, Duration::from_millis);
        span.min(CENTURY)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let text: String = self.optional(name).unwrap_or_default();
        items(&text).map(str::to_owned).collect()
    }

    /// Checks that the number under `low` is not above the one under `high`.
    pub fn check_order(&self, low: &str, high: &str) -> Result<(), String> {
        let (low_value, high_value) = (self.get::<i64>(low), self.get::<i64>(high));
        if low_value <= high_value {
            return Ok(());
        }
        Err(format!(
            "{low} is {low_value}, more than {high} ({high_value}); \
             lower the first or raise the second"
        ))
    }
}
