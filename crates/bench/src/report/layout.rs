//! A Markdown table, padded so that it also reads well in a terminal.

use std::fmt;

pub struct Table {
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    /// Columns after this many hold figures, and are aligned to the right.
    labels: usize,
}

impl Table {
    pub fn new(labels: usize, heading: impl IntoIterator<Item: Into<String>>) -> Table {
        Table { rows: vec![heading.into_iter().map(Into::into).collect()], labels }
    }

    pub fn add(&mut self, row: impl IntoIterator<Item = String>) {
        let mut row: Vec<_> = row.into_iter().map(|cell| cell.replace('|', "\\|")).collect();
        row.resize(self.rows[0].len(), String::new());
        self.rows.push(row);
    }
}

/// Leaves out empty columns, and prints nothing for an empty table.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_used = |&column: &usize| self.rows[1..].iter().any(|row| !row[column].is_empty());
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let columns = (0..self.rows[0].len()).filter(is_used);
        let columns: Vec<_> = columns.map(|column| (column, width(column).unwrap_or(0))).collect();
        if columns.is_empty() {
            return Ok(());
        }
        for (index, row) in self.rows.iter().enumerate() {
            for &(column, width) in &columns {
                match column < self.labels {
                    true => write!(f, "| {:<width$} ", row[column])?,
                    false => write!(f, "| {:>width$} ", row[column])?,
                }
            }
            writeln!(f, "|")?;
            if index == 0 {
                for &(column, width) in &columns {
                    let alignment = if column < self.labels { '-' } else { ':' };
                    write!(f, "|{}{alignment}", "-".repeat(width + 1))?;
                }
                writeln!(f, "|")?;
            }
        }
        writeln!(f)
    }
}
