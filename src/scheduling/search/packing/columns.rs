//! Column generation: a linear programme over fillings, whose prices say which filling to try next.
//!
//! Whole fillings are bought from its answer, and it is solved again for the rest, until a search can finish.

use rustc_hash::FxHashSet;

use super::{
    Allowance, CLOSE_ENOUGH, Filling,
    filler::{Filler, Stock},
    search,
    simplex::{Column, Covering},
    sweep,
};

/// Most bins are never worth their cost, so all are only tried once the most promising fail.
const PROMISING: usize = 10;
const SEEDED: usize = 30;
/// A filling must be worth this much of its cost to be added.
const WORTHWHILE: f64 = 1.0005;
/// The search takes over when the programme buys no more bins than this.
const ENDGAME_BINS: f64 = 5.0;
const ENDGAME_WORK: u64 = 400_000;

pub(super) struct Found {
    /// If it costs less than the ceiling.
    pub packing: Option<Vec<Filling>>,
    /// The programme's price of each item, and its cost for them all.
    pub values: Vec<f64>,
    pub bound: f64,
}

/// With less, a programme for so many kinds of item would not get near its optimum.
pub(super) fn least_work(kinds: usize) -> u64 {
    200_000 + 6_000 * (kinds as u64).pow(2)
}

pub(super) fn pack(
    filler: &mut Filler<'_>,
    mut left: Vec<u32>,
    seeds: impl Iterator<Item = Filling>,
    mut allowance: Allowance,
    mut ceiling: f64,
    end: u64,
) -> Found {
    let task = filler.task;

    let bins =
        task.cells.iter().enumerate().flat_map(|(index, cell)| cell.bins.clone().map(move |bin| (1.0, bin, index)));
    let mut generator = Generator { pool: seeds.collect(), bins: bins.collect(), stand_in: 2.0 * ceiling };
    let mut found = Found { packing: None, values: Vec::new(), bound: 0.0 };
    let mut bought = Vec::new();
    while left.iter().any(|count| *count > 0) {
        let (programme, values) =
            generator.solve(filler, &left, &allowance, filler.work + end.saturating_sub(filler.work) / 4 * 3);
        if bought.is_empty() {
            (found.values, found.bound) = (values, programme.cost().min(ceiling));
        }
        let spent = task.cost(&bought);

        if spent + programme.cost() >= ceiling || ceiling <= found.bound * CLOSE_ENOUGH {
            return found;
        }
        let mut mix: Vec<_> = programme.bought().filter(|(_, amount)| *amount > 1e-6).collect();
        if mix.iter().map(|(_, amount)| amount).sum::<f64>() <= ENDGAME_BINS
            && let Some(rest) =
                search::cheapest(filler, &mut left, allowance.clone(), ceiling - spent, ENDGAME_WORK, None)
        {
            ceiling = spent + task.cost(&rest);
            found.packing = Some([bought.clone(), rest].concat());
        }

        mix.sort_by(|a, b| b.1.total_cmp(&a.1));
        let before = bought.len();
        for (column, amount) in mix {
            let filling = &generator.pool[column];
            let copies = ((amount + 1e-4) as u32).max((bought.len() == before).into()).min(filling.repeats(&left));
            for _ in 0..copies {
                if allowance.covers(&task.bins[filling.bin]) {
                    allowance.spend(&task.bins[filling.bin]);
                    filling.take_from(&mut left);
                    bought.push(filling.clone());
                }
            }
        }
        if bought.len() == before {
            return found;
        }
        if filler.work > end {
            let Some(rest) = sweep::pack(filler, left, allowance) else { return found };
            bought.extend(rest);
            break;
        }
    }
    if task.cost(&bought) < ceiling {
        found.packing = Some(bought);
    }
    found
}

struct Generator {
    /// The programme's columns.
    pool: Vec<Filling>,
    /// Each with the worth of its last filling for its cost, and its cell.
    bins: Vec<(f64, usize, usize)>,
    /// The price of an item that no filling has.
    stand_in: f64,
}

impl Generator {
    /// Returns the programme for what is left, and its price of each item.
    fn solve(
        &mut self,
        filler: &mut Filler<'_>,
        left: &[u32],
        allowance: &Allowance,
        end: u64,
    ) -> (Covering, Vec<f64>) {
        let task = filler.task;
        let items: Vec<_> = (0..left.len()).filter(|item| left[*item] > 0).collect();
        let mut programme =
            Covering::new(&items.iter().map(|item| (f64::from(left[*item]), self.stand_in)).collect::<Vec<_>>());
        let column = |filling: &Filling| {
            let rows = filling
                .items
                .iter()
                .filter_map(|(item, count)| Some((items.binary_search(item).ok()?, f64::from(*count))));
            Column { cost: task.bins[filling.bin].cost, rows: rows.collect() }
        };
        let mut known = FxHashSet::default();
        self.pool.retain_mut(|filling| {
            clip(filling, left);
            !filling.items.is_empty() && allowance.covers(&task.bins[filling.bin]) && known.insert(filling.clone())
        });
        self.pool.iter().for_each(|filling| programme.add(column(filling)));
        self.bins.retain(|(_, bin, _)| allowance.covers(&task.bins[*bin]));

        let mut values = vec![0.0; left.len()];
        loop {
            filler.work += programme.solve();
            items.iter().zip(&programme.duals).for_each(|(item, dual)| values[*item] = dual.max(0.0));
            let admitted =
                |cell: &super::Cell| items.iter().copied().filter(|item| cell.admits[*item]).collect::<Vec<_>>();
            let admitted: Vec<_> = task.cells.iter().map(admitted).collect();
            let before = self.pool.len();
            // Once its work is spent, a rough answer must do, but no item may be left without a filling.
            let hurried = filler.work > end;
            for (count, thorough) in [(PROMISING, false), (PROMISING, true), (usize::MAX, false), (3 * PROMISING, true)]
            {
                if self.pool.len() > before || (hurried && values.iter().all(|value| *value < self.stand_in * 0.9)) {
                    break;
                }
                for (rate, bin, cell) in self.bins.iter_mut().take(count) {
                    let filling =
                        filler.fill(*bin, None, Stock { items: &admitted[*cell], left, values: &values }, thorough);
                    *rate = filling.as_ref().map_or(0.0, |filling| filling.value(&values) / task.bins[*bin].cost);
                    if let Some(mut filling) = filling.filter(|_| *rate > WORTHWHILE) {
                        clip(&mut filling, left);
                        self.pool.extend(known.insert(filling.clone()).then_some(filling));
                    }
                }
                self.bins.sort_by(|a, b| b.0.total_cmp(&a.0));
            }
            // A greedy filling misses large items that only suit each other, so the last resort starts from each item.
            let is_stuck = self.pool.len() == before && !hurried;
            for &(_, bin, cell) in self.bins.iter().take(if is_stuck { SEEDED } else { 0 }) {
                let stock = Stock { items: &admitted[cell], left, values: &values };
                for &seed in admitted[cell].iter().filter(|item| values[**item] > 0.0) {
                    let filling = filler.fill(bin, Some(seed), stock, true);
                    if let Some(mut filling) =
                        filling.filter(|filling| filling.value(&values) > WORTHWHILE * task.bins[bin].cost)
                    {
                        clip(&mut filling, left);
                        self.pool.extend(known.insert(filling.clone()).then_some(filling));
                    }
                }
            }
            if self.pool.len() == before {
                return (programme, values);
            }
            self.pool[before..].iter().for_each(|filling| programme.add(column(filling)));
        }
    }
}

/// Lists each item once, in order, and with no more copies than are left.
fn clip(filling: &mut Filling, left: &[u32]) {
    filling.items.sort_unstable();
    filling.items.dedup_by(|(item, count), (earlier, sum)| (item == earlier).then(|| *sum += *count).is_some());
    filling.items.retain_mut(|(item, count)| {
        *count = left[*item].min(*count);
        *count > 0
    });
}
