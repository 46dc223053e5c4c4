//! Kafka's four compression codecs, as streams with bounded memory.

mod deflate;
mod inflate;
mod lz4;
mod snappy;

use std::io;

pub use deflate::{Deflater, is_fast_lz4};
pub use inflate::{Inflater, Inflating};

/// No batch may inflate to more than this.
pub const MAX_INFLATED_BYTES: usize = 256 << 20;

/// Why the records of a batch cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the batch names an unknown compression codec")]
    UnknownCodec,
    #[error("the batch's compressed data is damaged")]
    Damaged,
    #[error("the batch inflates to more than {limit_bytes} bytes")]
    TooLarge { limit_bytes: usize },
    #[error("the batch's records do not match their lengths or their count")]
    Malformed,
}

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        io::Error::new(io::ErrorKind::InvalidData, error)
    }
}

/// The first `bytes` of `buffer`, whose old contents need not survive.
fn room(buffer: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    if buffer.len() < bytes {
        // A fresh zeroed allocation costs no memory until it is written; `resize` would write it.
        *buffer = vec![0; bytes.next_power_of_two()];
    }
    &mut buffer[..bytes]
}
