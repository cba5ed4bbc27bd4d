//! Aligned columns of text that is safe to show.

use std::fmt;

use unicode_width::UnicodeWidthStr;

/// Escapes what could steer a terminal or reorder a line. Names and messages from a store are not to be trusted.
pub fn printable(text: &str) -> String {
    let steers = |letter: char| {
        letter.is_control()
            || matches!(letter, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|letter| if steers(letter) { letter.escape_default().to_string() } else { letter.to_string() })
        .collect()
}

/// A heading that starts with `>` makes its column align right. The mark is not shown.
pub(super) struct Table<const N: usize> {
    headings: [&'static str; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        Self { headings, rows: rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect() }
    }
}

/// Columns with nothing in them are left out, and so is a table without rows.
impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings = self.headings.map(|heading| heading.trim_start_matches('>').to_owned());
        if self.rows.is_empty() {
            return Ok(());
        }
        let lines = || [&headings].into_iter().chain(&self.rows);
        let used = (0..N).filter(|&column| self.rows.iter().any(|row| !row[column].is_empty()));
        let widths: Vec<_> =
            used.map(|column| (column, lines().map(|row| row[column].width()).max().unwrap_or(0))).collect();
        for row in lines() {
            let cells = widths.iter().map(|&(column, width)| {
                let cell = &row[column];
                let gap = " ".repeat(width - row[column].width());
                if self.headings[column].starts_with('>') { format!("{gap}{cell}") } else { format!("{cell}{gap}") }
            });
            writeln!(f, "{}", itertools::join(cells, "  ").trim_end())?;
        }
        Ok(())
    }
}
