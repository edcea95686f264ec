//! Runs first-fit in several ways, keeps the attempt that serves the plan's aims best, and lowers its price.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    affinity,
    board::Board,
    expected,
    first_fit::{self, Order},
    problem::Problem,
    repack::repack,
    sets::Set,
    terms::{Terms, Wishes},
};
use crate::{limits::Rooms, units::Price};

/// How often the nodes are packed tighter to make room for the pods of one priority.
const SQUEEZES: usize = 2;
/// With more pods than this, every domain gets whole nodes anyway, so gathering them saves nothing.
const MOST_PODS_TO_GATHER: u32 = 1_500;

pub(super) struct Solver<'p, 'a> {
    problem: &'p Problem<'a>,
    start: Board,
    effort: u64,
    /// The plan if there were no limits, and the terms that gave it.
    pub unlimited: Board,
    terms: Terms,
}

/// How far a board is from the aims that rank above price.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shortfall {
    /// By priority, highest first.
    pods_left: Vec<u32>,
    wishes_dropped: usize,
    tiers: usize,
}

impl<'p, 'a> Solver<'p, 'a> {
    /// `effort` bounds the work of one search for a cheaper packing.
    pub fn new(problem: &'p Problem<'a>, mut start: Board, mut terms: Terms, effort: u64) -> Self {
        first_fit::sort(problem, &mut start, Order::LargeFirst);
        let filled = |start: &Board, terms: &Terms| {
            let mut board = start.clone();
            first_fit::fill(problem, &mut board, terms);
            board
        };
        let mut best = filled(&start, &terms);
        if affinity::strands_pods(problem, &best) {
            let escorted = Terms { escorts: affinity::escorts(problem, &start), ..terms.clone() };
            let board = filled(&start, &escorted);
            if shortfall(problem, &board).pods_left < shortfall(problem, &best).pods_left {
                (best, terms) = (board, escorted);
            }
        }
        let has_placed = !best.nodes.is_empty() || !best.on_machines.is_empty();
        if has_placed && !best.is_done() {
            let mut reordered = start.clone();
            first_fit::put_first(&mut reordered, &best.left(problem));
            let board = filled(&reordered, &terms);
            if shortfall(problem, &board).pods_left < shortfall(problem, &best).pods_left {
                (best, start) = (board, reordered);
            }
        }
        let is_pinned = |group: usize| !problem.groups[group].ties.partitions.is_empty();
        let may_gather = !terms.gathered
            && best.nodes.iter().flat_map(|node| &node.pods).any(|(seat, _)| is_pinned(seat.group))
            && start.waiting.iter().map(|waiting| waiting.left).sum::<u32>() <= MOST_PODS_TO_GATHER;
        let share = if may_gather { effort / 2 } else { effort };
        polish(problem, &mut best, &terms, share);
        if may_gather {
            let gathered = Terms { gathered: true, ..terms.clone() };
            let mut board = filled(&start, &gathered);
            polish(problem, &mut board, &gathered, share);
            if (shortfall(problem, &board), price(&board)) < (shortfall(problem, &best), price(&best)) {
                (best, terms) = (board, gathered);
            }
        }
        Self { problem, start, effort, unlimited: best, terms }
    }

    /// Limits that the plan without limits does not pass change nothing.
    pub fn within(&self, rooms: &Rooms) -> Board {
        let market = &self.problem.market;
        let passed = (0..rooms.len()).filter(|cap| self.unlimited.passes(rooms, *cap));
        let counted = passed.map(|cap| market.counted(market.ledger.caps[cap].account));
        match counted.reduce(|a, b| market.offers.sets.either(a, b)) {
            Some(pressed) => self.limited(&Terms { rooms: rooms.clone(), ..self.terms.clone() }, pressed),
            None => self.unlimited.clone(),
        }
    }

    /// `pressed` holds the offers that count against a passed cap. Only there do choice and preferences give way.
    fn limited(&self, terms: &Terms, pressed: Set) -> Board {
        let problem = self.problem;
        let (ideal, end) = (shortfall(problem, &self.unlimited), problem.work.get() + self.effort);
        let frugal = Terms { frugal: true, tight: pressed, gathered: true, crowded: true, ..terms.clone() };
        let has_wishes =
            terms.wishes == Wishes::OnNewNodes && problem.groups.iter().any(|group| !group.ties.wishes.is_empty());
        // Each is an order, whether the pods that the best attempt so far blocks go first, and terms.
        let attempts = [
            Some((Order::SmallFirst, false, frugal.clone())),
            Some((Order::LargeFirst, false, frugal.clone())),
            (problem.market.tiers.len() > 1)
                .then(|| (Order::SmallFirst, false, Terms { any_tier: true, ..frugal.clone() })),
            (self.start.waiting.len() > 1).then(|| (Order::SmallFirst, true, frugal.clone())),
            has_wishes.then(|| (Order::SmallFirst, false, Terms { wishless: pressed, ..frugal.clone() })),
        ];
        let mut best = self.attempt(self.start.clone(), terms);
        for (number, (order, blocked_first, terms)) in attempts.into_iter().flatten().enumerate() {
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
            let board = self.attempt(start, &terms);
            if shortfall(problem, &board) < known {
                best = board;
            }
        }
        polish(problem, &mut best, terms, self.effort / 2);
        best
    }

    /// One priority is served at a time, so that no pod holds room which a tighter packing would give to a higher one.
    fn attempt(&self, mut board: Board, terms: &Terms) -> Board {
        let problem = self.problem;
        let priority = |group: usize| problem.groups[group].batch.shape.priority;
        let bands: Vec<_> =
            board.waiting.chunk_by(|a, b| priority(a.group) == priority(b.group)).map(<[_]>::len).collect();
        let hopeless = self.unlimited.left(problem);
        let mut served = 0;
        for band in &bands {
            served += band;
            let mut placed = first_fit::fill_first(problem, &mut board, terms, served);
            for _ in 0..SQUEEZES {
                let blocked = board.waiting[..served].iter().any(|waiting| waiting.left > hopeless[waiting.group]);
                if !(terms.frugal && blocked && placed > 0) {
                    break;
                }
                repack(problem, &mut board, terms, self.effort / 16 / bands.len() as u64);
                placed = first_fit::fill_first(problem, &mut board, terms, served);
            }
        }
        board
    }
}

fn shortfall(problem: &Problem<'_>, board: &Board) -> Shortfall {
    let mut left = BTreeMap::<_, u32>::new();
    for waiting in &board.waiting {
        *left.entry(Reverse(problem.groups[waiting.group].batch.shape.priority)).or_default() += waiting.left;
    }
    let (tiers, sets) = (&problem.market.tiers, &problem.market.offers.sets);
    let mut shortfall = Shortfall { pods_left: left.into_values().collect(), wishes_dropped: 0, tiers: 0 };
    for node in &board.nodes {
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
fn polish(problem: &Problem<'_>, board: &mut Board, terms: &Terms, effort: u64) {
    repack(problem, board, terms, effort);
    let last_call = Terms { tight: problem.market.spot, crowded: true, escorts: Default::default(), ..terms.clone() };
    loop {
        expected::choose(problem, board, terms);
        if first_fit::fill(problem, board, &last_call) == 0 {
            break;
        }
    }
}

pub(super) fn price(board: &Board) -> Price {
    board.nodes.iter().map(|node| node.deal.price).sum()
}
