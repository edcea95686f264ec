//! Fills one bin with items of the greatest worth: a knapsack in several dimensions, solved greedily.

use super::{Filling, Task};

/// Part of what fits is added at a time, so that the next choice can restore the balance between resources.
const PORTIONS: u32 = 3;
const MOST_EXCHANGES: usize = 8;

/// The items that a filling may draw on.
#[derive(Clone, Copy)]
pub(super) struct Stock<'s> {
    pub items: &'s [usize],
    /// Both by item.
    pub left: &'s [u32],
    pub values: &'s [f64],
}

/// How many dimensions the choice of the next item looks at: as many as one vector instruction takes.
const LANES: usize = 4;

#[derive(Clone, Copy)]
struct Live {
    need: [f32; LANES],
    per_value: f32,
    item: u32,
}

/// Drops the items that no longer fit, and finds the best of the rest. Rounding only ever keeps too many.
fn most_worth(live: &mut Vec<Live>, free: [f32; LANES]) -> Option<usize> {
    let scarcity = free.map(|free| 1.0 / free.max(0.5));
    let (mut best, mut least, mut kept) = (None, f32::INFINITY, 0);
    for position in 0..live.len() {
        let one = live[position];
        let fits = (0..LANES).fold(true, |fits, lane| fits & (one.need[lane] <= free[lane]));
        let shares: [f32; LANES] = std::array::from_fn(|lane| one.need[lane] * scarcity[lane]);
        let cost = ((shares[0] + shares[2]) + (shares[1] + shares[3])) * one.per_value;
        if fits & (cost < least) {
            (best, least) = (Some(kept), cost);
        }
        live[kept] = one;
        kept += usize::from(fits);
    }
    live.truncate(kept);
    best
}

pub(super) struct Filler<'t> {
    pub task: &'t Task,
    /// Roughly how many times an item has been looked at.
    pub work: u64,
    /// By item and dimension.
    needs: Vec<f64>,
    free: Vec<f64>,
    /// By item.
    taken: Vec<u32>,
    /// Those that have been in the bin.
    inside: Vec<usize>,
    /// By mark: its sum, and the number of copies that guard it.
    marks: Vec<(u32, u32)>,
    live: Vec<Live>,
    /// The dimensions that run out first, and each item's need of them.
    scarce: [Option<usize>; LANES],
    scarce_needs: Vec<[f32; LANES]>,
}

impl<'t> Filler<'t> {
    pub fn new(task: &'t Task) -> Self {
        let pressure = |dimension: usize| {
            let demand: f64 = task.items.iter().map(|item| item.need[dimension] * f64::from(item.count)).sum();
            demand / task.bins.iter().map(|bin| bin.room[dimension]).fold(1.0, f64::max)
        };
        let mut dimensions: Vec<_> = (0..task.dimensions()).map(|dimension| (pressure(dimension), dimension)).collect();
        dimensions.sort_by(|a, b| b.0.total_cmp(&a.0));
        let scarce: [_; LANES] = std::array::from_fn(|lane| dimensions.get(lane).map(|(_, dimension)| *dimension));
        Self {
            task,
            work: 0,
            needs: task.items.iter().flat_map(|item| item.need.iter().copied()).collect(),
            free: vec![0.0; task.dimensions()],
            taken: vec![0; task.items.len()],
            inside: Vec::new(),
            marks: vec![(0, 0); task.caps.len()],
            live: Vec::new(),
            scarce,
            scarce_needs: task
                .items
                .iter()
                .map(|item| scarce.map(|lane| lane.map_or(0.0, |one| item.need[one] as f32)))
                .collect(),
        }
    }

    /// With a `seed`, the filling has a copy of that item. A `thorough` one is improved by exchanges.
    pub fn fill(&mut self, bin: usize, seed: Option<usize>, stock: Stock<'_>, thorough: bool) -> Option<Filling> {
        self.free.copy_from_slice(&self.task.bins[bin].room);
        if let Some(seed) = seed {
            (self.fitting(seed) > 0).then(|| self.add(seed, 1))?;
        }
        self.top_up(stock);
        for _ in 0..if thorough { MOST_EXCHANGES } else { 0 } {
            if !self.exchange(seed, stock) {
                break;
            }
            self.top_up(stock);
        }
        let items = self.empty();
        (!items.is_empty()).then_some(Filling { bin, items })
    }

    /// Whether the marks let all that is left of the items share one bin.
    pub fn may_share(&mut self, items: &[usize], left: &[u32]) -> bool {
        let shares = self.task.caps.is_empty()
            || items
                .iter()
                .filter(|item| left[**item] > 0)
                .all(|&item| (self.permitted(item) >= left[item]).then(|| self.add(item, left[item])).is_some());
        self.empty();
        shares
    }

    fn empty(&mut self) -> Vec<(usize, u32)> {
        let mut inside = std::mem::take(&mut self.inside);
        let mut items = Vec::with_capacity(inside.len());
        for item in inside.drain(..) {
            let count = self.taken[item];
            if count > 0 {
                items.push((item, count));
                self.remove(item, count);
            }
        }
        self.inside = inside;
        items
    }

    fn need(&self, item: usize) -> &[f64] {
        &self.needs[item * self.free.len()..][..self.free.len()]
    }

    fn scarce_free(&self) -> [f32; LANES] {
        self.scarce.map(|dimension| dimension.map_or(1.0, |dimension| self.free[dimension] as f32))
    }

    /// How many more copies the free room holds.
    fn fitting(&self, item: usize) -> u32 {
        let pairs = self.need(item).iter().zip(&self.free).filter(|(need, _)| **need > 0.0);
        pairs.map(|(need, free)| free / need).fold(f64::INFINITY, f64::min) as u32
    }

    /// How many more copies the marks allow.
    fn permitted(&self, item: usize) -> u32 {
        let (own, caps) = (&self.task.items[item], &self.task.caps);
        if own.guards.iter().any(|mark| self.marks[*mark].0 > caps[*mark]) {
            return 0;
        }
        let guarded = own.marks.iter().filter(|(mark, _)| self.marks[*mark].1 > 0 || own.guards.contains(mark));
        guarded.map(|(mark, count)| caps[*mark].saturating_sub(self.marks[*mark].0) / count).min().unwrap_or(u32::MAX)
    }

    fn add(&mut self, item: usize, copies: u32) {
        if self.taken[item] == 0 {
            self.inside.push(item);
        }
        self.change(item, copies as i32);
    }

    fn remove(&mut self, item: usize, copies: u32) {
        self.change(item, -(copies as i32));
    }

    fn change(&mut self, item: usize, copies: i32) {
        let own = &self.task.items[item];
        self.taken[item] = self.taken[item].wrapping_add_signed(copies);
        self.free.iter_mut().zip(&own.need).for_each(|(free, need)| *free -= need * f64::from(copies));
        for &(mark, count) in &own.marks {
            self.marks[mark].0 = self.marks[mark].0.wrapping_add_signed(copies * count as i32);
        }
        own.guards.iter().for_each(|mark| self.marks[*mark].1 = self.marks[*mark].1.wrapping_add_signed(copies));
    }

    /// Keeps adding the item that is worth most for its share of the room that is left.
    fn top_up(&mut self, stock: Stock<'_>) {
        let mut live = std::mem::take(&mut self.live);
        live.clear();
        let wanted =
            stock.items.iter().filter(|item| stock.left[**item] > self.taken[**item] && stock.values[**item] > 0.0);
        live.extend(wanted.map(|&item| Live {
            need: self.scarce_needs[item],
            per_value: 1.0 / stock.values[item] as f32,
            item: item as u32,
        }));
        self.work += 16 + stock.items.len() as u64;
        loop {
            self.work += 16 + live.len() as u64;
            let Some(position) = most_worth(&mut live, self.scarce_free()) else { break };
            let item = live[position].item as usize;
            let allowed = self.permitted(item).min(stock.left[item] - self.taken[item]);
            let copies = allowed.min(self.fitting(item).div_ceil(PORTIONS));
            self.add(item, copies);
            if copies == allowed || copies == 0 {
                live.swap_remove(position);
            }
        }
        self.live = live;
    }

    /// Makes the best swap of a few copies of one item for as many as fit of another, if any gains.
    fn exchange(&mut self, seed: Option<usize>, stock: Stock<'_>) -> bool {
        let mut best = (super::NOISE, None);
        for position in 0..self.inside.len() {
            let out = self.inside[position];
            for dropped in 1..=self.taken[out].saturating_sub((seed == Some(out)).into()).min(3) {
                self.remove(out, dropped);
                self.work += 8 + stock.items.len() as u64;
                // A little more than is free, so that the estimate below is never too low.
                let free = self.scarce_free().map(|free| free * 1.0001 + 0.5);
                for &item in stock.items.iter().filter(|item| **item != out) {
                    let gain =
                        |copies: u32| stock.values[item] * f64::from(copies) - stock.values[out] * f64::from(dropped);
                    let most = (0..LANES)
                        .map(|lane| free[lane] / self.scarce_needs[item][lane])
                        .fold(f32::MAX, |a, b| if b < a { b } else { a });
                    let copies = (most as u32).min(stock.left[item] - self.taken[item]);
                    if gain(copies) > best.0 {
                        let copies = copies.min(self.fitting(item)).min(self.permitted(item));
                        if gain(copies) > best.0 {
                            best = (gain(copies), Some((out, dropped, item, copies)));
                        }
                    }
                }
                self.change(out, dropped as i32);
            }
        }
        let Some((out, dropped, item, copies)) = best.1 else { return false };
        self.remove(out, dropped);
        self.add(item, copies);
        true
    }
}
