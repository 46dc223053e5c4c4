//! CRC-32C over record data, by whichever library is faster for the size.

use crc_fast::{CrcAlgorithm, Digest};

/// From here on it pays that `crc_fast` keeps the carry-less multiplier busy as well.
const WIDE_BYTES: usize = 2 << 10;

/// Continues the checksum `crc`, which is 0 at the start.
#[inline]
pub fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    if bytes.len() < WIDE_BYTES {
        return crc32c::crc32c_append(crc, bytes);
    }
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!crc).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_libraries_agree() {
        let mut dice = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..100_000).map(|_| dice.u8(..)).collect();
        for _ in 0..200 {
            let (crc, part) = (
                dice.u32(..),
                &bytes[dice.usize(..64)..dice.usize(64..bytes.len())],
            );
            assert_eq!(crc32c_append(crc, part), crc32c::crc32c_append(crc, part));
        }
    }
}
