// SPDX-License-Identifier: GPL-2.0
//! Tables of figures, in Markdown.

use super::lab::{C, Contender};
use comfy_table::{Table, presets::ASCII_MARKDOWN};

/// How a cost is set beside C's.
#[derive(Clone, Copy)]
pub enum Ratio {
    /// C's over this one.
    Speed,
    /// This one over C's.
    Share,
}

/// Prints a table with a row for each label.
pub fn print(title: &str, labels: &[impl ToString], columns: &[(&str, Vec<String>)]) {
    let mut table = Table::new();
    let names = columns.iter().map(|(name, _)| *name);
    table.load_style(ASCII_MARKDOWN);
    table.set_header(std::iter::once("").chain(names));
    for (row, label) in labels.iter().enumerate() {
        let cells = columns.iter().map(|(_, cells)| cells[row].clone());
        table.add_row(std::iter::once(label.to_string()).chain(cells));
    }
    println!("{title}\n\n{table}\n");
}

pub fn c_column<T>(columns: &[(Contender, Vec<T>)]) -> Option<&[T]> {
    let column = columns.iter().find(|(contender, _)| *contender == C);
    column.map(|(_, cells)| cells.as_slice())
}

/// Prints costs, each with its ratio to C's if that was measured.
pub fn print_costs(
    title: &str,
    ratio: Ratio,
    labels: &[impl ToString],
    columns: &[(Contender, Vec<f64>)],
) {
    let cells = |(contender, costs): &(Contender, Vec<f64>)| {
        let c = c_column(columns).filter(|_| *contender != C);
        let cell = |(row, cost): (usize, &f64)| match (c, ratio) {
            (Some(c), Ratio::Speed) => format!("{cost:.1} ({:.2}x)", c[row] / cost),
            (Some(c), Ratio::Share) => format!("{cost:.1} ({:.1}%)", 100.0 * cost / c[row]),
            (None, _) => format!("{cost:.1}"),
        };
        (contender.name, costs.iter().enumerate().map(cell).collect())
    };
    print(title, labels, &Vec::from_iter(columns.iter().map(cells)));
}

/// The value that the share `rank` of `values` do not exceed.
pub fn percentile(values: &[f64], rank: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((values.len() as f64 * rank).ceil() as usize).max(1) - 1]
}

#[cfg(test)]
mod tests {
    #[test]
    fn percentiles_are_nearest_ranks() {
        let values = Vec::from_iter((1..=200).rev().map(f64::from));
        let at = |rank| super::percentile(&values, rank);
        assert_eq!(
            [at(0.0), at(0.5), at(0.99), at(1.0)],
            [1.0, 100.0, 198.0, 200.0]
        );
    }
}
