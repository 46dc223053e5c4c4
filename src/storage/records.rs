//! Batches on their way to a reader.

use crate::runtime::Piece;

/// Consecutive bytes of one log, from the start of a batch. Only the last batch may be cut off,
/// and never the first.
#[derive(Debug, Default)]
pub struct Records {
    pub pieces: Vec<Piece>,
    pub size: usize,
    pub first_batch_size: usize,
    /// The log has more that is ready, in another segment or in memory.
    pub more_follows: bool,
}

impl Records {
    pub(super) fn push(&mut self, piece: Piece) {
        self.size += piece.size();
        self.pieces.push(piece);
    }

    /// Keeps `limit` bytes at most. A larger first batch stays whole if `oversize_first` allows.
    pub fn limit_to(&mut self, limit: usize, oversize_first: bool) {
        let mut left = match (self.first_batch_size <= limit, oversize_first) {
            (true, _) => limit,
            (false, true) => self.first_batch_size,
            (false, false) => 0,
        };
        self.size = self.size.min(left);
        self.pieces.retain_mut(|piece| {
            piece.truncate(left);
            left -= piece.size();
            piece.size() > 0
        });
    }
}
