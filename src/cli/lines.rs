//! Splits input into lines as it arrives, in pieces of any size.

use anyhow::{Result, bail, ensure};
use encoding_rs::{Decoder, DecoderResult, UTF_8};

/// Far above any broker's usual limit for a record. It bounds memory on input without line ends.
const MAX_LINE_BYTES: usize = 64 << 20;

pub struct Lines {
    /// `None` passes bytes through.
    decoder: Option<Decoder>,
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    after_carriage_return: bool,
    number: u64,
}

impl Lines {
    /// Text has any usual line ends, and its blank lines are skipped. `raw` input is only cut at
    /// each line feed.
    pub fn new(raw: bool) -> Self {
        Self {
            decoder: (!raw).then(|| UTF_8.new_decoder()),
            partial: Vec::new(),
            after_carriage_return: false,
            number: 1,
        }
    }

    /// Gives `each` the lines that `piece` completes, with their numbers. An empty piece ends the input.
    pub fn feed(
        &mut self,
        piece: &[u8],
        mut each: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let last = piece.is_empty();
        if let Some(decoder) = &mut self.decoder {
            let room = decoder.max_utf8_buffer_length_without_replacement(piece.len());
            let mut text = String::with_capacity(room.expect("pieces are small"));
            let (result, _) = decoder.decode_to_string_without_replacement(piece, &mut text, last);
            self.split(text.as_bytes(), &mut each)?;
            if result != DecoderResult::InputEmpty {
                bail!(
                    "line {} is not UTF-8 text; convert the input, or send its bytes as they are with --raw",
                    self.number
                );
            }
        } else {
            self.split(piece, &mut each)?;
        }
        if last && !self.partial.is_empty() {
            self.split(b"\n", &mut each)?;
        }
        Ok(())
    }

    fn split(
        &mut self,
        mut rest: &[u8],
        each: &mut impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let raw = self.decoder.is_none();
        while let Some(end) = rest
            .iter()
            .position(|&byte| byte == b'\n' || (byte == b'\r' && !raw))
        {
            let mut line = &rest[..end];
            if !self.partial.is_empty() {
                self.partial.extend_from_slice(line);
                line = &self.partial;
            }
            if raw || line.iter().any(|&byte| byte != b' ') {
                each(self.number, line)?;
            }
            let completes_crlf =
                self.after_carriage_return && line.is_empty() && rest[end] == b'\n';
            self.number += u64::from(!completes_crlf);
            self.after_carriage_return = rest[end] == b'\r';
            self.partial.clear();
            rest = &rest[end + 1..];
        }
        self.partial.extend_from_slice(rest);
        ensure!(
            self.partial.len() <= MAX_LINE_BYTES,
            "line {} is longer than {} MiB",
            self.number,
            MAX_LINE_BYTES >> 20
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines as `number:text`, which must not depend on how the input is cut.
    fn split(raw: bool, input: &[u8]) -> String {
        let results = [1, 2, 3, 1000].map(|size| {
            let (mut lines, mut seen) = (Lines::new(raw), String::new());
            let fed = input.chunks(size).chain([&[][..]]).try_for_each(|piece| {
                lines.feed(piece, |number, line| {
                    seen += &format!("{number}:{} ", crate::cli::output::printable(line));
                    Ok(())
                })
            });
            seen + &fed.err().map(|error| error.to_string()).unwrap_or_default()
        });
        assert!(
            results.iter().all(|result| *result == results[0]),
            "{results:?}"
        );
        results[0].clone()
    }

    #[test]
    fn text_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}a\r\n\r\né\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for input in [
            "a\n\né\n",
            "a\r\n\r\né",
            "a\r  \ré\r ",
            "\u{feff}a\n\né\n\n",
        ] {
            assert_eq!(split(false, input.as_bytes()), "1:a 3:é ");
        }
        assert_eq!(split(false, &utf16), "1:a 3:é ");
    }

    #[test]
    fn other_bytes_need_raw() {
        let input = b"a\r\n\n\xe9t\xe9";
        assert!(split(false, input).starts_with("1:a line 3 is not UTF-8"));
        assert_eq!(split(true, input), r"1:a\r 2: 3:\xe9t\xe9 ");
    }
}
