//! A small linear programme: buy amounts of columns so that every row's demand is covered, at the lowest cost.

const TOLERANCE: f64 = 1e-9;
/// A column that loses less than this share of its cost may gain again after the next step.
const NEARLY: f64 = 0.01;

pub(super) struct Column {
    pub cost: f64,
    pub rows: Vec<(usize, f64)>,
}

/// The revised simplex method with a dense inverse. The first columns are the rows' surpluses, then their stand-ins.
pub(super) struct Covering {
    size: usize,
    columns: Vec<Column>,
    basis: Vec<usize>,
    amounts: Vec<f64>,
    inverse: Vec<f64>,
    pub duals: Vec<f64>,
}

impl Covering {
    /// Each row has a demand, and a price per unit at which it can be covered when no column does so for less.
    pub fn new(rows: &[(f64, f64)]) -> Self {
        let size = rows.len();
        let surpluses = (0..size).map(|row| Column { cost: 0.0, rows: vec![(row, -1.0)] });
        let stand_ins =
            rows.iter().enumerate().map(|(row, (_, price))| Column { cost: *price, rows: vec![(row, 1.0)] });
        Self {
            size,
            columns: surpluses.chain(stand_ins).collect(),
            basis: (size..2 * size).collect(),
            // Uneven demands keep the method from stalling on ties.
            amounts: rows.iter().zip(1..).map(|((demand, _), row)| demand * (1.0 + 1e-8 * f64::from(row))).collect(),
            inverse: (0..size * size).map(|index| f64::from(index % (size + 1) == 0)).collect(),
            duals: rows.iter().map(|(_, price)| *price).collect(),
        }
    }

    pub fn add(&mut self, column: Column) {
        self.columns.push(column);
    }

    pub fn cost(&self) -> f64 {
        self.basis.iter().zip(&self.amounts).map(|(column, amount)| self.columns[*column].cost * amount).sum()
    }

    /// The columns in use, numbered in the order in which they were added, with their amounts.
    pub fn bought(&self) -> impl Iterator<Item = (usize, f64)> {
        self.basis
            .iter()
            .zip(&self.amounts)
            .filter_map(|(column, amount)| Some((column.checked_sub(2 * self.size)?, *amount)))
    }

    /// Returns the work that it took.
    pub fn solve(&mut self) -> u64 {
        let (mut pivots, mut work) = (0, 0);
        // Few columns are worth bringing in at any time, so all are only looked at when those have been used up.
        loop {
            let mut hopeful: Vec<_> = (0..self.columns.len()).collect();
            let before = pivots;
            while pivots < 20 * self.size + 20
                && let Some((entering, gain)) = self.entering(&mut hopeful, &mut work)
                && self.pivot(entering, gain)
            {
                pivots += 1;
            }
            if pivots == before {
                return (work / 2 + (pivots + 1) * self.size * self.size / 6) as u64;
            }
        }
    }

    /// The column whose worth exceeds its cost by the largest share, and by how much. Clear losers are dropped.
    fn entering(&self, hopeful: &mut Vec<usize>, work: &mut usize) -> Option<(usize, f64)> {
        let mut best = (TOLERANCE, None);
        hopeful.retain(|&index| {
            let column = &self.columns[index];
            let gain = column.rows.iter().map(|(row, amount)| self.duals[*row] * amount).sum::<f64>() - column.cost;
            let scale = if column.cost > 0.0 { column.cost } else { 1e-3 };
            if gain > best.0 * scale {
                best = (gain / scale, Some((index, gain)));
            }
            *work += 4 + column.rows.len();
            column.cost == 0.0 || gain > -NEARLY * scale
        });
        best.1
    }

    fn pivot(&mut self, entering: usize, gain: f64) -> bool {
        let size = self.size;
        let along = |line: &[f64]| self.columns[entering].rows.iter().map(|(row, amount)| line[*row] * amount).sum();
        let direction: Vec<f64> = self.inverse.chunks(size).map(along).collect();
        let steps = (0..size)
            .filter(|row| direction[*row] > 1e-7)
            .map(|row| (self.amounts[row].max(0.0) / direction[row], row));
        let Some((step, leaving)) = steps.min_by(|a, b| a.0.total_cmp(&b.0)) else { return false };

        let line: Vec<_> =
            self.inverse[leaving * size..][..size].iter().map(|entry| entry / direction[leaving]).collect();
        for (row, other) in self.inverse.chunks_mut(size).enumerate().filter(|(row, _)| direction[*row] != 0.0) {
            other.iter_mut().zip(&line).for_each(|(entry, pivot)| *entry -= direction[row] * pivot);
            self.amounts[row] -= direction[row] * step;
        }
        self.inverse[leaving * size..][..size].copy_from_slice(&line);
        self.duals.iter_mut().zip(&line).for_each(|(dual, pivot)| *dual -= gain * pivot);
        (self.basis[leaving], self.amounts[leaving]) = (entering, step);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_cheapest_mix_and_its_prices() {
        let mut programme = Covering::new(&[(7.0, 100.0), (5.0, 100.0)]);
        for (cost, first, second) in [(4.0, 3.0, 1.0), (3.0, 1.0, 2.0), (9.0, 4.0, 3.0)] {
            programme.add(Column { cost, rows: vec![(0, first), (1, second)] });
        }
        programme.solve();
        assert!((programme.cost() - 12.0).abs() < 1e-5, "{}", programme.cost());
        assert!(programme.duals.iter().all(|dual| (dual - 1.0).abs() < 1e-6), "{:?}", programme.duals);
    }
}
