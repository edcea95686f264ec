//! A greedy packing that takes time in proportion to the kinds of item: the best filling for the hardest item, repeated.

use std::collections::VecDeque;

use super::{
    Allowance, Filling, Task,
    filler::{Filler, Stock},
    values::{self, Rates},
};

/// How many bins are really filled for each step. The rest are ruled out by an estimate.
const SHORTLIST: usize = 6;
/// How many kinds of item one filling draws on: at most of those that a bin takes few of, and at least and most of others.
const MOST_CAPPED: usize = 48;
const FEWEST_FREE: usize = 24;
const MOST_FREE: usize = 128;
/// Items that a bin takes few of go first, or they would be left with nothing to share their bins with.
const URGENCY: f64 = 4.0;
const MOST_WORK: u64 = 400_000_000;

/// A cell's items that are not used up, hardest first.
struct Queue {
    capped: VecDeque<usize>,
    free: VecDeque<usize>,
    largest: Vec<f64>,
}

impl Queue {
    /// The next items, enough to fill the largest bin twice.
    fn window(&mut self, task: &Task, left: &[u32], rates: &Rates) -> Vec<usize> {
        let mut window = Vec::new();
        take_front(&mut self.capped, left, &mut window, |taken, _| taken < MOST_CAPPED);
        let mut wanted = 2.0 * rates.worth(self.largest.iter().copied());
        take_front(&mut self.free, left, &mut window, |taken, item| {
            let more = taken < FEWEST_FREE || (wanted > 0.0 && taken < MOST_FREE);
            wanted -= rates.worth(task.items[item].need.iter().copied()) * f64::from(left[item]);
            more
        });
        window
    }
}

/// Copies items from the front for as long as `more` says so, and drops those that are used up.
fn take_front(
    queue: &mut VecDeque<usize>,
    left: &[u32],
    window: &mut Vec<usize>,
    mut more: impl FnMut(usize, usize) -> bool,
) {
    let start = window.len();
    while let Some(&item) = queue.front()
        && (left[item] == 0 || more(window.len() - start, item))
    {
        queue.pop_front();
        window.extend((left[item] > 0).then_some(item));
    }
    window[start..].iter().rev().for_each(|item| queue.push_front(*item));
}

pub(super) fn pack(filler: &mut Filler<'_>, mut left: Vec<u32>, mut allowance: Allowance) -> Option<Vec<Filling>> {
    let task = filler.task;
    let mut order: Vec<_> = (0..task.items.len()).collect();
    let is_capped = |item: usize| task.most[item] < task.items[item].count;
    let price = |order: &[usize], left: &[u32]| {
        let rates = values::fluid(task, order, left);
        let values = rates.of_items(task, order);
        let urged: Vec<_> =
            (0..values.len()).map(|item| values[item] * if is_capped(item) { URGENCY } else { 1.0 }).collect();
        (rates, values, urged)
    };
    let (mut rates, mut values, mut urged) = price(&order, &left);
    let bins_needed = |item: usize| if is_capped(item) { task.items[item].count / task.most[item].max(1) } else { 0 };
    order.sort_by(|a, b| bins_needed(*b).cmp(&bins_needed(*a)).then(values[*b].total_cmp(&values[*a])));

    let queue = |cell: &super::Cell| {
        let (capped, free) = order.iter().copied().filter(|item| cell.admits[*item]).partition(|item| is_capped(*item));
        let most =
            |dimension: usize| task.bins[cell.bins.clone()].iter().map(|bin| bin.room[dimension]).fold(0.0, f64::max);
        Queue { capped, free, largest: (0..task.dimensions()).map(most).collect() }
    };
    let mut queues: Vec<_> = task.cells.iter().map(queue).collect();
    let mut packing = Vec::new();
    let mut unpacked: u64 = left.iter().map(|count| u64::from(*count)).sum();
    let mut priced_at = unpacked;
    for &seed in &order {
        while left[seed] > 0 {
            if unpacked * 4 < priced_at * 3 {
                ((rates, values, urged), priced_at) = (price(&order, &left), unpacked);
            }
            let mut windows = Vec::new();
            let mut estimates = Vec::new();
            for (cell, queue) in task.cells.iter().zip(&mut queues).filter(|(cell, _)| cell.admits[seed]) {
                let window = queue.window(task, &left, &rates);
                let supply = values::demand(task, &window, |item| left[item].min(task.most[item]));
                for bin in cell.bins.clone().filter(|bin| allowance.covers(&task.bins[*bin])) {
                    let room = &task.bins[bin].room;
                    if task.items[seed].need.iter().zip(room).all(|(need, room)| need <= room) {
                        let worth = rates.worth(room.iter().zip(&supply).map(|(room, supply)| room.min(*supply)));
                        estimates.push((worth / task.bins[bin].cost, bin, windows.len()));
                    }
                }
                filler.work += (window.len() + cell.bins.len()) as u64;
                windows.push(window);
            }
            estimates.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut best: Option<(f64, Filling)> = None;
            for (tried, (estimate, bin, window)) in estimates.into_iter().enumerate() {
                // The estimate is an upper bound, which large items can miss by far.
                let slack = 1.0 + 0.01 * (tried / SHORTLIST) as f64;
                if best.as_ref().is_some_and(|(rate, _)| estimate <= rate * slack * 1.001) {
                    break;
                }
                let stock = Stock { items: &windows[window], left: &left, values: &urged };
                if let Some(filling) = filler.fill(bin, Some(seed), stock, false) {
                    let rate = filling.value(&values) / task.bins[bin].cost;
                    best = best.filter(|(known, _)| *known >= rate).or(Some((rate, filling)));
                }
            }
            let (_, filling) = best.filter(|_| filler.work < MOST_WORK)?;
            let bin = &task.bins[filling.bin];
            while filling.repeats(&left) > 0 && allowance.covers(bin) {
                allowance.spend(bin);
                filling.take_from(&mut left);
                unpacked -= filling.items.iter().map(|(_, count)| u64::from(*count)).sum::<u64>();
                packing.push(filling.clone());
            }
        }
    }
    Some(packing)
}
