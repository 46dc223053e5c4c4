//! A histogram of latencies, saved in HdrHistogram's compressed encoding.

use std::ops::AddAssign;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self, Serializer as _, V2DeflateSerializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

const SIGNIFICANT_DIGITS: u8 = 3;
/// A day. Anything longer counts as this, which bounds a histogram's size.
const MAX_MICROS: u64 = 86_400_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Latencies(Histogram<u64>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentiles {
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

impl Latencies {
    /// Notes that `count` records took `latency`.
    pub fn record(&mut self, latency: Duration, count: u64) {
        if count > 0 {
            let micros = latency.as_micros().min(MAX_MICROS.into()) as u64;
            self.0
                .record_n(micros, count)
                .expect("the histogram grows to fit");
        }
    }

    pub fn micros(&self) -> &Histogram<u64> {
        &self.0
    }

    pub fn quantile_ms(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e3
    }

    /// `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Percentiles> {
        (!self.0.is_empty()).then(|| Percentiles {
            p50_ms: self.quantile_ms(0.5),
            p90_ms: self.quantile_ms(0.9),
            p99_ms: self.quantile_ms(0.99),
            p999_ms: self.quantile_ms(0.999),
            max_ms: self.quantile_ms(1.0),
        })
    }

    fn add_micros(&mut self, other: &Histogram<u64>) {
        for step in other.iter_recorded() {
            self.record(
                Duration::from_micros(step.value_iterated_to()),
                step.count_at_value(),
            );
        }
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is within bounds"))
    }
}

impl AddAssign<&Self> for Latencies {
    fn add_assign(&mut self, other: &Self) {
        self.add_micros(&other.0);
    }
}

impl Serialize for Latencies {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new()
            .serialize(&self.0, &mut bytes)
            .map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Latencies {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(de::Error::custom)?;
        let saved = serialization::Deserializer::new()
            .deserialize(&mut &bytes[..])
            .map_err(de::Error::custom)?;
        // A saved histogram has a range and precision of its own, and does not grow.
        let mut latencies = Self::default();
        latencies.add_micros(&saved);
        Ok(latencies)
    }
}
