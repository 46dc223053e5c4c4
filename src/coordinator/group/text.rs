//! The strings that clients give to the coordinator.

use kafka_protocol::protocol::StrBytes;

use crate::coordinator::codec::MAX_STRING_BYTES;

/// Cheap to clone into indexes and responses.
pub type Name = StrBytes;

/// A string in a request pins the request's whole buffer, so only copies are stored.
pub fn copy(text: &str) -> Name {
    Name::from_string(text.to_owned())
}

/// Flexible requests can carry strings that no record can.
pub fn storable<'a>(texts: impl IntoIterator<Item = &'a Name>) -> bool {
    texts.into_iter().all(|text| text.len() <= MAX_STRING_BYTES)
}
