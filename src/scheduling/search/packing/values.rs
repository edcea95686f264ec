//! What each resource would cost if items were fluid. No packing costs less than its items are worth at these rates.

use super::{
    Task,
    simplex::{Column, Covering},
};

/// By dimension.
pub(super) struct Rates(Vec<f64>);

impl Rates {
    pub fn worth(&self, amounts: impl IntoIterator<Item = f64>) -> f64 {
        self.0.iter().zip(amounts).map(|(rate, amount)| rate * amount).sum()
    }

    /// By item, with 0 for those that are not listed.
    pub fn of_items(&self, task: &Task, items: &[usize]) -> Vec<f64> {
        let mut values = vec![0.0; task.items.len()];
        items.iter().for_each(|item| values[*item] = self.worth(task.items[*item].need.iter().copied()));
        values
    }
}

/// The sum of the needs of `count(item)` copies of each item.
pub(super) fn demand(task: &Task, items: &[usize], count: impl Fn(usize) -> u32) -> Vec<f64> {
    let mut demand = vec![0.0; task.dimensions()];
    for &item in items {
        let copies = f64::from(count(item));
        demand.iter_mut().zip(&task.items[item].need).for_each(|(sum, need)| *sum += need * copies);
    }
    demand
}

pub(super) fn fluid(task: &Task, items: &[usize], left: &[u32]) -> Rates {
    let demand = demand(task, items, |item| left[item]);
    let cells = task.cells.iter().filter(|cell| items.iter().any(|item| cell.admits[*item] && left[*item] > 0));
    let bins: Vec<_> = cells.flat_map(|cell| &task.bins[cell.bins.clone()]).collect();
    let copies: f64 = items.iter().map(|item| f64::from(left[*item])).sum();
    let dearest = bins.iter().map(|bin| bin.cost).fold(1e-6, f64::max);

    // Rows are shares of the demand, and a bin is of no use beyond all of it.
    let rows: Vec<_> = demand.iter().map(|demand| (f64::from(*demand > 0.0), 2.0 * dearest * copies)).collect();
    let mut programme = Covering::new(&rows);
    for bin in bins {
        let shares = bin.room.iter().zip(&demand).enumerate().filter(|(_, (_, demand))| **demand > 0.0);
        let rows = shares.map(|(row, (room, demand))| (row, (room / demand).min(1.0))).collect();
        programme.add(Column { cost: bin.cost, rows });
    }
    programme.solve();
    // A resource that is in ample supply keeps a trace of a price, so that every item is worth packing.
    let trace = programme.cost() * 1e-4;
    let rate = |(dual, demand): (&f64, &f64)| if *demand > 0.0 { dual.max(trace) / demand } else { 0.0 };
    Rates(programme.duals.iter().zip(&demand).map(rate).collect())
}
