//! Runs first-fit in several ways, keeps the attempt that serves the plan's aims best, and lowers its price.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    affinity,
    draft::Draft,
    expected,
    first_fit::{self, Order},
    repack::repack,
    strategy::{Strategy, Wishes},
};
use crate::{
    limits::Rooms,
    scheduling::input::{problem::Problem, sets::Set},
    units::Price,
};

/// How often the nodes are packed tighter to make room for the pods of one priority.
const SQUEEZES: usize = 2;
/// The same for all priorities together.
const MOST_SQUEEZES: usize = 12;
/// With more pods than this, every domain gets whole nodes anyway, so gathering them saves nothing.
const MOST_PODS_TO_GATHER: u32 = 1_500;

pub struct Solver<'p, 'a> {
    problem: &'p Problem<'a>,
    start: Draft,
    effort: u64,
    /// The plan if there were no limits, and the strategy that gave it.
    pub unlimited: Draft,
    strategy: Strategy,
}

/// How far a draft is from the aims that rank above price.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shortfall {
    /// By priority, highest first.
    pods_left: Vec<u32>,
    wishes_dropped: usize,
    tiers: usize,
}

impl<'p, 'a> Solver<'p, 'a> {
    /// `effort` bounds the work of one search for a cheaper packing.
    pub fn new(problem: &'p Problem<'a>, mut start: Draft, mut strategy: Strategy, effort: u64) -> Self {
        first_fit::sort(problem, &mut start, Order::LargeFirst);
        let filled = |start: &Draft, strategy: &Strategy| {
            let mut draft = start.clone();
            first_fit::fill(problem, &mut draft, strategy);
            draft
        };
        let mut best = filled(&start, &strategy);
        if affinity::strands_pods(problem, &best) {
            let with_followers =
                Strategy { room_for_followers: affinity::room_for_followers(problem, &start), ..strategy.clone() };
            let draft = filled(&start, &with_followers);
            if shortfall(problem, &draft).pods_left < shortfall(problem, &best).pods_left {
                (best, strategy) = (draft, with_followers);
            }
        }
        let has_placed = !best.nodes.is_empty() || !best.on_machines.is_empty();
        if has_placed && !best.is_done() {
            let mut reordered = start.clone();
            first_fit::put_first(&mut reordered, &best.left(problem));
            let draft = filled(&reordered, &strategy);
            if shortfall(problem, &draft).pods_left < shortfall(problem, &best).pods_left {
                (best, start) = (draft, reordered);
            }
        }
        let is_pinned = |group: usize| !problem.groups[group].ties.partitions.is_empty();
        let may_gather = !strategy.gathered
            && best.nodes.iter().flat_map(|node| &node.pods).any(|(seat, _)| is_pinned(seat.group))
            && start.waiting.iter().map(|waiting| waiting.left).sum::<u32>() <= MOST_PODS_TO_GATHER;
        let share = if may_gather { effort / 2 } else { effort };
        polish(problem, &mut best, &strategy, share);
        if may_gather {
            let gathered = Strategy { gathered: true, ..strategy.clone() };
            let mut draft = filled(&start, &gathered);
            polish(problem, &mut draft, &gathered, share);
            if (shortfall(problem, &draft), price(&draft)) < (shortfall(problem, &best), price(&best)) {
                (best, strategy) = (draft, gathered);
            }
        }
        Self { problem, start, effort, unlimited: best, strategy }
    }

    /// Limits that the plan without limits does not pass change nothing.
    pub fn within(&self, rooms: &Rooms) -> Draft {
        let market = &self.problem.market;
        let passed = (0..rooms.len()).filter(|cap| self.unlimited.passes(rooms, *cap));
        let counted = passed.map(|cap| market.counted(market.ledger.caps[cap].account));
        match counted.reduce(|a, b| market.offers.sets.either(a, b)) {
            Some(pressed) => self.limited(&Strategy { rooms: rooms.clone(), ..self.strategy.clone() }, pressed),
            None => self.unlimited.clone(),
        }
    }

    /// `pressed` holds the offers that count against a passed cap. Only there do choice and preferences give way.
    fn limited(&self, strategy: &Strategy, pressed: Set) -> Draft {
        let problem = self.problem;
        let (ideal, end) = (shortfall(problem, &self.unlimited), problem.work.get() + self.effort);
        let spare_limits =
            Strategy { spare_limits: true, fill_spot: pressed, gathered: true, crowded: true, ..strategy.clone() };
        let has_wishes =
            strategy.wishes == Wishes::OnNewNodes && problem.groups.iter().any(|group| !group.ties.wishes.is_empty());
        // Each is an order, whether the pods that the best attempt so far blocks go first, and a strategy.
        let attempts = [
            Some((Order::SmallFirst, false, spare_limits.clone())),
            Some((Order::LargeFirst, false, spare_limits.clone())),
            (problem.market.tiers.len() > 1)
                .then(|| (Order::SmallFirst, false, Strategy { any_tier: true, ..spare_limits.clone() })),
            (self.start.waiting.len() > 1).then(|| (Order::SmallFirst, true, spare_limits.clone())),
            has_wishes
                .then(|| (Order::SmallFirst, false, Strategy { ignore_preferences: pressed, ..spare_limits.clone() })),
        ];
        let mut best = self.attempt(self.start.clone(), strategy);
        for (number, (order, blocked_first, strategy)) in attempts.into_iter().flatten().enumerate() {
            let known = shortfall(problem, &best);
            // Only the first two can do better on anything but the number of pods.
            let is_futile = known <= ideal || (number >= 2 && known.pods_left <= ideal.pods_left);
            if is_futile || (number > 0 && problem.work.get() > end) {
                break;
            }
            let mut start = self.start.clone();
            first_fit::sort(problem, &mut start, order);
            if blocked_first {
                first_fit::put_first(&mut start, &best.left(problem));
            }
            let draft = self.attempt(start, &strategy);
            if shortfall(problem, &draft) < known {
                best = draft;
            }
        }
        polish(problem, &mut best, strategy, self.effort / 2);
        best
    }

    /// One priority is served at a time, so that no pod holds room which a tighter packing would give to a higher one.
    fn attempt(&self, mut draft: Draft, strategy: &Strategy) -> Draft {
        let problem = self.problem;
        let priority = |group: usize| problem.groups[group].batch.shape.priority;
        let bands: Vec<_> =
            draft.waiting.chunk_by(|a, b| priority(a.group) == priority(b.group)).map(<[_]>::len).collect();
        let hopeless = self.unlimited.left(problem);
        let (mut served, mut is_loose, mut squeezes) = (0, false, 0);
        for band in &bands {
            let own = served..served + band;
            served = own.end;
            is_loose |= first_fit::fill_some(problem, &mut draft, strategy, own.clone()) > 0;
            for _ in 0..SQUEEZES {
                let blocked = draft.waiting[own.clone()].iter().any(|waiting| waiting.left > hopeless[waiting.group]);
                if !(strategy.spare_limits && blocked && is_loose && squeezes < MOST_SQUEEZES) {
                    break;
                }
                squeezes += 1;
                repack(problem, &mut draft, strategy, self.effort / 16 / bands.len().min(MOST_SQUEEZES) as u64);
                is_loose = first_fit::fill_some(problem, &mut draft, strategy, 0..served) > 0;
            }
        }
        draft
    }
}

fn shortfall(problem: &Problem<'_>, draft: &Draft) -> Shortfall {
    let mut left = BTreeMap::<_, u32>::new();
    for waiting in &draft.waiting {
        *left.entry(Reverse(problem.groups[waiting.group].batch.shape.priority)).or_default() += waiting.left;
    }
    let (tiers, sets) = (&problem.market.tiers, &problem.market.offers.sets);
    let mut shortfall = Shortfall { pods_left: left.into_values().collect(), wishes_dropped: 0, tiers: 0 };
    for node in &draft.nodes {
        let holds = |set: &Set| sets.bits(*set).contains(node.deal.offer);
        let tier = tiers.iter().position(holds).unwrap_or_default();
        for (seat, count) in &node.pods {
            let last_resort = if holds(&problem.groups[seat.group].welcome) { 0 } else { tiers.len() };
            shortfall.wishes_dropped += seat.wishes_dropped * *count as usize;
            shortfall.tiers += (tier + last_resort) * *count as usize;
        }
    }
    shortfall
}

/// Lowers the price, and then lets pods have any room that this has freed.
fn polish(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy, effort: u64) {
    repack(problem, draft, strategy, effort);
    let last_call = Strategy {
        fill_spot: problem.market.spot,
        crowded: true,
        room_for_followers: Default::default(),
        ..strategy.clone()
    };
    loop {
        expected::choose(problem, draft, strategy);
        if first_fit::fill(problem, draft, &last_call) == 0 {
            break;
        }
    }
}

pub fn price(draft: &Draft) -> Price {
    draft.nodes.iter().map(|node| node.deal.price).sum()
}
