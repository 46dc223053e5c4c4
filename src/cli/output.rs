//! Prints results for people or as JSON. Text from users and brokers cannot drive the terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use serde::Serialize;

/// Prints `value` as JSON, or else what `text` makes of it.
pub fn report<T: Serialize>(
    json: bool,
    value: &T,
    text: impl FnOnce(&T) -> Text,
) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match json {
        true => write_json(&mut out, value)?,
        false => out.write_all(text(value).0.as_bytes())?,
    }
    Ok(())
}

/// Says something on standard error, if anyone is still reading it.
pub fn note(message: impl Display) {
    let _ = io::stderr().write_all(Text::default().line(message).0.as_bytes());
}

/// Lines for people to read.
#[derive(Default)]
pub struct Text(String);

impl Text {
    pub fn line(mut self, line: impl Display) -> Self {
        self.0 += &printable(line.to_string().as_bytes());
        self.0.push('\n');
        self
    }

    /// Adds aligned columns, set off from what comes before. Without rows it adds nothing.
    pub fn table<const N: usize>(
        mut self,
        titles: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows = [titles.map(String::from)].into_iter().chain(rows);
        let rows: Vec<_> = rows
            .map(|row| row.map(|cell| printable(cell.as_bytes())))
            .collect();
        if rows.len() == 1 {
            return self;
        }
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .fold(0, usize::max)
        });
        for row in &rows {
            for (cell, width) in row.iter().zip(widths) {
                self.0 += cell;
                self.0
                    .extend(std::iter::repeat_n(' ', width - cell.chars().count() + 2));
            }
            self.0.truncate(self.0.trim_end_matches(' ').len());
            self.0.push('\n');
        }
        self
    }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn list(items: &[impl Display]) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

/// "1 record", "2 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `bytes` with escapes in place of control characters and of what is not UTF-8.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character.is_control() {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Writes `value` and a line end.
pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(
        &mut *out, NoControls,
    ))?;
    out.write_all(b"\n")
}

/// JSON may hold DEL and the C1 controls as they are, but a terminal would act on them.
struct NoControls;

impl serde_json::ser::Formatter for NoControls {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        let mut start = 0;
        for (at, control) in fragment
            .char_indices()
            .filter(|(_, character)| character.is_control())
        {
            write!(out, "{}\\u{:04x}", &fragment[start..at], u32::from(control))?;
            start = at + control.len_utf8();
        }
        out.write_all(&fragment.as_bytes()[start..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_never_reach_the_terminal() {
        let hostile = "é\x1b[2J\n\u{9b}\x7f.";
        assert_eq!(
            printable(&[hostile.as_bytes(), b"\xff"].concat()),
            r"é\u{1b}[2J\n\u{9b}\u{7f}.\xff"
        );
        let mut json = Vec::new();
        write_json(&mut json, &hostile).unwrap();
        assert_eq!(json, "\"é\\u001b[2J\\n\\u009b\\u007f.\"\n".as_bytes());
    }

    #[test]
    fn columns_line_up() {
        let rows = [["größer", "1"], ["a\t", "22"]].map(|row| row.map(String::from));
        let text = Text::default()
            .line("title")
            .table(["NAME", "N"], rows)
            .table(["NONE"], []);
        assert_eq!(text.0, "title\n\nNAME    N\ngrößer  1\na\\t     22\n");
    }
}
