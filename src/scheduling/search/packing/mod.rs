//! Packs counted items into priced bins at the lowest total cost. It knows nothing of Kubernetes.
//!
//! A greedy sweep gives a packing of any size. Column generation finds a better one, in slices where the items are of
//! many kinds. Then a few bins at a time are emptied and searched again. Every step is bounded by work done, so results are reproducible.

mod columns;
mod filler;
mod search;
mod simplex;
mod slices;
mod sweep;
mod values;

use std::ops::Range;

use self::filler::Filler;
use crate::units::Quantity;

/// More bins have more to save, so the effort grows by itself with every so many, up to a limit.
const BINS_PER_EFFORT: u64 = 100;
const MOST_EFFORTS: u64 = 30;
/// A packing this close to the linear programme's bound is not worth more work.
const CLOSE_ENOUGH: f64 = 1.002;
const SHORT_ROUNDS: usize = 3;
const SHORT_WORK: u64 = 60_000;
/// Smaller differences in cost are rounding.
const NOISE: f64 = 1e-9;

/// Amounts are whole numbers below 2^53, so floats hold them exactly.
pub struct Item {
    pub need: Vec<f64>,
    pub count: u32,
    /// What one copy adds to each mark.
    pub marks: Vec<(usize, u32)>,
    /// The marks whose caps hold in any bin that has this item.
    pub guards: Vec<usize>,
}

pub struct Bin {
    pub room: Vec<f64>,
    pub cost: f64,
    pub charge: Vec<(usize, Quantity)>,
}

/// Bins that admit the same items.
struct Cell {
    admits: Vec<bool>,
    bins: Range<usize>,
}

pub struct Task {
    items: Vec<Item>,
    /// By mark.
    caps: Vec<u32>,
    bins: Vec<Bin>,
    cells: Vec<Cell>,
    /// By item, how many copies one bin can have.
    most: Vec<u32>,
}

impl Task {
    /// Each cell is some items and the bins that admit them. Other bins only hold what they already have.
    pub fn new(items: Vec<Item>, caps: Vec<u32>, bins: Vec<Bin>, cells: Vec<(Vec<usize>, Range<usize>)>) -> Self {
        let cell = |(admitted, bins): (Vec<usize>, _)| {
            let mut admits = vec![false; items.len()];
            admitted.into_iter().for_each(|item| admits[item] = true);
            Cell { admits, bins }
        };
        let most = items.iter().map(|item| {
            let guarded = item.marks.iter().filter(|(mark, _)| item.guards.contains(mark));
            guarded.map(|(mark, count)| caps[*mark] / count).min().unwrap_or(u32::MAX)
        });
        Self { cells: cells.into_iter().map(cell).collect(), most: most.collect(), items, caps, bins }
    }

    fn dimensions(&self) -> usize {
        self.items[0].need.len()
    }

    fn cost(&self, packing: &[Filling]) -> f64 {
        packing.iter().map(|filling| self.bins[filling.bin].cost).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Filling {
    pub bin: usize,
    pub items: Vec<(usize, u32)>,
}

impl Filling {
    fn value(&self, values: &[f64]) -> f64 {
        self.items.iter().map(|(item, count)| values[*item] * f64::from(*count)).sum()
    }

    fn take_from(&self, left: &mut [u32]) {
        self.items.iter().for_each(|(item, count)| left[*item] -= count);
    }

    fn return_to(&self, left: &mut [u32]) {
        self.items.iter().for_each(|(item, count)| left[*item] += count);
    }

    /// How many copies `left` can supply.
    fn repeats(&self, left: &[u32]) -> u32 {
        self.items.iter().map(|(item, count)| left[*item] / count).min().unwrap_or(0)
    }
}

/// What the bins may still be charged, by cap.
#[derive(Clone)]
struct Allowance(Vec<Quantity>);

impl Allowance {
    fn covers(&self, bin: &Bin) -> bool {
        bin.charge.iter().all(|(cap, amount)| *amount <= self.0[*cap])
    }

    fn spend(&mut self, bin: &Bin) {
        bin.charge.iter().for_each(|&(cap, amount)| self.0[cap] -= amount);
    }

    fn refund(&mut self, bin: &Bin) {
        bin.charge.iter().for_each(|&(cap, amount)| self.0[cap] += amount);
    }
}

/// A packing of all items that costs less than `known` and stays within the allowance, and the work that it took.
///
/// It gives up once no packing can cost less than `goal`.
pub fn improve(
    task: &Task,
    known: Vec<Filling>,
    allowance: Vec<Quantity>,
    effort: u64,
    goal: f64,
) -> (Option<Vec<Filling>>, u64) {
    let allowance = Allowance(allowance);
    let mut filler = Filler::new(task);
    let (mut best, start) = (known.clone(), task.cost(&known));
    let left: Vec<_> = task.items.iter().map(|item| item.count).collect();
    let all: Vec<_> = (0..task.items.len()).collect();
    let mut values = values::fluid(task, &all, &left).of_items(task, &all);
    let mut bound: f64 = values.iter().zip(&left).map(|(value, count)| value * f64::from(*count)).sum();
    if bound >= goal * CLOSE_ENOUGH {
        return (None, 20 * task.bins.len() as u64);
    }
    let swept = sweep::pack(&mut filler, left.clone(), allowance.clone());
    if let Some(swept) = swept.as_ref().filter(|swept| task.cost(swept) < start) {
        best.clone_from(swept);
    }
    let effort = effort * (best.len() as u64 / BINS_PER_EFFORT).clamp(1, MOST_EFFORTS);
    let (end, columns_end) = (filler.work + effort, filler.work + effort - effort / 4);
    if best.len() > 1 && effort > columns::least_work(task.items.len()) {
        let seeds = known.into_iter().chain(swept.into_iter().flatten());
        let found = columns::pack(&mut filler, left, seeds, allowance.clone(), task.cost(&best).min(goal), columns_end);
        best = found.packing.unwrap_or(best);
        (values, bound) = (found.values, found.bound);
    } else if task.cost(&best) > bound * CLOSE_ENOUGH {
        let sliced = slices::pack(&mut filler, &values, allowance.clone(), columns_end);
        best = sliced.filter(|sliced| task.cost(sliced) < task.cost(&best)).unwrap_or(best);
    }
    if bound < goal {
        search::refine(&mut filler, &mut best, allowance, &values, bound * CLOSE_ENOUGH, end);
    }
    ((task.cost(&best) < start - NOISE).then_some(best), filler.work)
}

/// The cheapest packing of a few bins' worth of items that a short search finds below `ceiling`, and the work that it took.
pub fn below(task: &Task, allowance: Vec<Quantity>, mut ceiling: f64) -> (Option<Vec<Filling>>, u64) {
    let (mut filler, mut rng, mut best) = (Filler::new(task), fastrand::Rng::with_seed(0), None);
    let mut left: Vec<_> = task.items.iter().map(|item| item.count).collect();
    for round in 0..SHORT_ROUNDS {
        let rng = Some(&mut rng).filter(|_| round > 0);
        if let Some(found) =
            search::cheapest(&mut filler, &mut left, Allowance(allowance.clone()), ceiling, SHORT_WORK, rng)
        {
            (ceiling, best) = (task.cost(&found), Some(found));
        }
    }
    (best, filler.work + 100 * task.bins.len() as u64)
}
