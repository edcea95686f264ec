//! Aligned columns without rules, as kubectl prints them.

use super::screen::{Screen, Tone};

/// A heading, and the side that the column keeps to.
#[derive(Clone, Copy)]
pub enum Column {
    Left(&'static str),
    Right(&'static str),
}

impl Screen {
    /// Indents by two spaces.
    pub fn table<const N: usize>(&mut self, columns: [Column; N], rows: impl IntoIterator<Item = [String; N]>) {
        let headings = columns.map(|(Column::Left(heading) | Column::Right(heading))| heading.to_owned());
        let rows: Vec<_> = [headings].into_iter().chain(rows).collect();
        let mut widths = [0; N];
        for row in &rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        for (index, row) in rows.iter().enumerate() {
            let mut line = String::new();
            for ((column, width), cell) in columns.iter().zip(widths).zip(row) {
                // Not a format width, which panics above 65,535.
                let padding = " ".repeat(width - cell.chars().count());
                match column {
                    Column::Left(_) => line.extend(["  ", cell.as_str(), padding.as_str()]),
                    Column::Right(_) => line.extend(["  ", padding.as_str(), cell.as_str()]),
                }
            }
            self.line(if index == 0 { Tone::Faint } else { Tone::Plain }, line.trim_end());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aligns_by_characters_and_leaves_no_trailing_space() {
        let mut screen = Screen::default();
        let rows = [["é", "12345", "x"], ["longer", "1", ""]].map(|row| row.map(str::to_owned));
        screen.table([Column::Left("NAME"), Column::Right("PODS"), Column::Left("NOTE")], rows);
        assert_eq!(screen.text(), "  NAME     PODS  NOTE\n  é       12345  x\n  longer      1\n");
    }
}
