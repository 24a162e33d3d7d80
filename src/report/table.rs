use std::fmt;

use console::{Alignment, measure_text_width, pad_str, style};

/// Columns of text, aligned by their width on a terminal.
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        Self(vec![headings.into_iter().map(|heading| style(heading).dim().to_string()).collect()])
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.push(cells.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = Vec::new();
        for row in &self.0 {
            widths.resize(widths.len().max(row.len()), 0);
            widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = measure_text_width(cell).max(*width));
        }
        self.0.iter().try_for_each(|row| {
            let cells: Vec<_> = row
                .iter()
                .zip(&widths)
                .map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None))
                .collect();
            writeln!(f, "{}", cells.join("  ").trim_end())
        })
    }
}
