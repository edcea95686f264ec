//! A bounded depth-first search for the cheapest packing of a few bins' worth of items.

use fastrand::Rng;

use super::{
    Allowance, Filling, NOISE,
    filler::{Filler, Stock},
    values::{self, Rates},
};

/// How many fillings are followed up, by depth.
const WIDTHS: [usize; 12] = [8, 4, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1];
const WORK_PER_ROUND: u64 = 120_000;
/// The most rounds in a row that may find nothing.
const PATIENCE: u64 = 200;

/// Empties a few bins at a time, wasteful ones most often, and keeps any cheaper packing of their items.
pub(super) fn refine(
    filler: &mut Filler<'_>,
    packing: &mut Vec<Filling>,
    mut allowance: Allowance,
    values: &[f64],
    enough: f64,
    end: u64,
) {
    let task = filler.task;
    packing.iter().for_each(|filling| allowance.spend(&task.bins[filling.bin]));
    let copies: u64 = task.items.iter().map(|item| u64::from(item.count)).sum();
    let patience = PATIENCE.min((copies - 1).pow(2));
    let mut rng = Rng::with_seed(copies);
    let mut left = vec![0; task.items.len()];
    let (mut fruitless, mut cost) = (0, task.cost(packing));
    while fruitless < patience && filler.work < end && cost > enough {
        let waste = |filling: &Filling| task.bins[filling.bin].cost - filling.value(values);
        let mut emptied = Vec::new();
        for draws in [4, 1, 2, 1].into_iter().take(rng.usize(2..=4).min(packing.len())) {
            let drawn = (0..draws).map(|_| rng.usize(..packing.len()));
            let worst = drawn.max_by(|a, b| waste(&packing[*a]).total_cmp(&waste(&packing[*b])));
            emptied.push(packing.swap_remove(worst.unwrap_or_default()));
        }
        for filling in &emptied {
            filling.return_to(&mut left);
            allowance.refund(&task.bins[filling.bin]);
        }
        let (before, work) = (task.cost(&emptied), WORK_PER_ROUND.min(end - filler.work));
        let better = cheapest(filler, &mut left, allowance.clone(), before, work, Some(&mut rng));
        fruitless = if better.is_some() { 0 } else { fruitless + 1 };
        for filling in better.unwrap_or(emptied) {
            filling.take_from(&mut left);
            allowance.spend(&task.bins[filling.bin]);
            cost += task.bins[filling.bin].cost;
            packing.push(filling);
        }
        cost -= before;
    }
}

/// A packing of `left` that costs less than `ceiling`. With `rng`, fillings differ from one call to the next.
pub(super) fn cheapest(
    filler: &mut Filler<'_>,
    left: &mut [u32],
    allowance: Allowance,
    ceiling: f64,
    work: u64,
    rng: Option<&mut Rng>,
) -> Option<Vec<Filling>> {
    let task = filler.task;
    let mut items: Vec<_> = (0..left.len()).filter(|item| left[*item] > 0).collect();
    let rates = values::fluid(task, &items, left);
    let values = rates.of_items(task, &items);
    items.sort_by(|a, b| values[*b].total_cmp(&values[*a]));
    let mut tastes = values.clone();
    if let Some(rng) = rng {
        let spread = rng.f64().powi(2);
        items.iter().for_each(|item| tastes[*item] *= 1.0 + spread * rng.f64());
    }
    let mut cells = Vec::new();
    for cell in &task.cells {
        let admitted: Vec<_> = items.iter().copied().filter(|item| cell.admits[*item]).collect();
        if !admitted.is_empty() {
            let mut bins: Vec<_> = cell.bins.clone().filter(|bin| task.bins[*bin].cost < ceiling).collect();
            bins.sort_by(|a, b| task.bins[*a].cost.total_cmp(&task.bins[*b].cost));
            filler.work += 40 * cell.bins.len() as u64;
            cells.push(Cell { admits: &cell.admits, items: admitted, bins });
        }
    }
    filler.work += (left.len() / 8 + task.cells.len() * items.len()) as u64;
    let end = filler.work + work;
    let setting = Setting { items, cells, rates, values, tastes };
    let mut search = Search {
        filler,
        setting: &setting,
        left,
        allowance,
        path: Vec::new(),
        best: None,
        ceiling: ceiling - NOISE,
        end,
    };
    search.finish(0.0);
    search.descend(0.0);
    search.best
}

struct Cell<'t> {
    admits: &'t [bool],
    items: Vec<usize>,
    /// Cheapest first.
    bins: Vec<usize>,
}

struct Setting<'t> {
    /// Most valuable first.
    items: Vec<usize>,
    cells: Vec<Cell<'t>>,
    rates: Rates,
    values: Vec<f64>,
    /// The values that fillings go by.
    tastes: Vec<f64>,
}

struct Search<'s, 't> {
    filler: &'s mut Filler<'t>,
    setting: &'s Setting<'t>,
    left: &'s mut [u32],
    allowance: Allowance,
    path: Vec<Filling>,
    best: Option<Vec<Filling>>,
    ceiling: f64,
    end: u64,
}

impl Search<'_, '_> {
    /// Tries to put all that is left into one more bin.
    fn finish(&mut self, spent: f64) {
        let (task, Setting { items, cells, rates, .. }) = (self.filler.task, self.setting);
        let demand = values::demand(task, items, |item| self.left[item]);
        let whole = cells.iter().filter(|cell| items.iter().all(|item| self.left[*item] == 0 || cell.admits[*item]));
        let least = spent + rates.worth(demand.iter().copied()) * (1.0 - 1e-3);
        let mut looked_at = 0;
        let holding = whole.filter_map(|cell| {
            let cheaper_than = |cost: f64| cell.bins.partition_point(|bin| spent + task.bins[*bin].cost < cost);
            cell.bins.get(cheaper_than(least)..cheaper_than(self.ceiling))?.iter().copied().find(|bin| {
                let bin = &task.bins[*bin];
                looked_at += 1;
                demand.iter().zip(&bin.room).all(|(need, room)| need <= room) && self.allowance.covers(bin)
            })
        });
        let cheapest = holding.min_by(|a, b| task.bins[*a].cost.total_cmp(&task.bins[*b].cost));
        self.filler.work += (60 + 2 * items.len() + 20 * cells.len() + 2 * looked_at) as u64;
        if let Some(bin) = cheapest.filter(|_| self.filler.may_share(items, self.left)) {
            let rest = items.iter().map(|item| (*item, self.left[*item])).filter(|(_, count)| *count > 0);
            self.best = Some([self.path.as_slice(), &[Filling { bin, items: rest.collect() }]].concat());
            self.ceiling = spent + task.bins[bin].cost - NOISE;
        }
    }

    /// Tries every bin for the most valuable item that is left, and goes on from the best of them.
    fn descend(&mut self, spent: f64) {
        let (task, setting) = (self.filler.task, self.setting);
        let Setting { items, cells, rates, values, tastes } = setting;
        let (Some(&seed), Some(&width)) =
            (items.iter().find(|item| self.left[**item] > 0), WIDTHS.get(self.path.len()))
        else {
            return;
        };
        let demand = values::demand(task, items, |item| self.left[item]);
        let worth = rates.worth(demand.iter().copied());
        let mut options = Vec::new();
        for cell in cells.iter().filter(|cell| cell.admits[seed]) {
            self.filler.work += 3 * cell.bins.len() as u64;
            for &bin in &cell.bins {
                let (room, cost) = (&task.bins[bin].room, task.bins[bin].cost);
                let most = rates.worth(room.iter().zip(&demand).map(|(room, need)| room.min(*need)));
                if spent + cost + worth - most >= self.ceiling || !self.allowance.covers(&task.bins[bin]) {
                    continue;
                }
                let stock = Stock { items: &cell.items, left: self.left, values: tastes };
                let Some(filling) = self.filler.fill(bin, Some(seed), stock, items.len() <= 24) else { continue };
                let value = filling.value(values);
                // A filling of all that is left has been weighed as a finish.
                if spent + cost + worth - value < self.ceiling && value < worth * (1.0 - 1e-9) {
                    self.through(&filling, spent, Self::finish);
                    options.push((value / cost, cost - value, filling));
                }
            }
        }
        options.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, waste, filling) in options.into_iter().take(width) {
            if self.filler.work < self.end && spent + worth + waste < self.ceiling {
                self.through(&filling, spent, Self::descend);
            }
        }
    }

    fn through(&mut self, filling: &Filling, spent: f64, then: fn(&mut Self, f64)) {
        let bin = &self.filler.task.bins[filling.bin];
        filling.take_from(self.left);
        self.allowance.spend(bin);
        self.path.push(filling.clone());
        then(self, spent + bin.cost);
        self.path.pop();
        self.allowance.refund(bin);
        filling.return_to(self.left);
    }
}
