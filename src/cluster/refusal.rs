//! Why the controller did not do what a client asked.

use kafka_protocol::ResponseError;

/// Messages may quote a client's text, and must still fit in a protocol string.
const MAX_MESSAGE_BYTES: usize = 2000;

/// Kafka's error code, with an explanation for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub error: ResponseError,
    pub message: String,
}

impl Refusal {
    pub fn new(error: ResponseError, message: impl AsRef<str>) -> Self {
        let message = message.as_ref();
        let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        Self { error, message }
    }
}
