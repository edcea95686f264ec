//! Runs first-fit and repacking, and keeps the attempt that serves the plan's aims best.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    board::Board,
    expected,
    first_fit::{self, Order},
    problem::Problem,
    repack::repack,
    terms::{Rooms, Terms, Wishes},
};
use crate::units::{Price, Quantity};

/// After this many rounds, every cap is enforced, whether or not a plan has passed it.
const LAZY_ROUNDS: usize = 3;
/// How often the nodes are packed tighter to make room for the pods of one priority.
const SQUEEZES: usize = 2;

pub(super) struct Solver<'p, 'a> {
    problem: &'p Problem<'a>,
    start: Board,
    effort: u64,
    /// The plan if there were no limits.
    pub unlimited: Board,
    unlimited_terms: Terms,
}

impl<'p, 'a> Solver<'p, 'a> {
    /// `effort` bounds the work of one search for a cheaper packing.
    pub fn new(problem: &'p Problem<'a>, mut start: Board, wishes: Wishes, effort: u64) -> Self {
        let terms = Terms { wishes, ..Terms::default() };
        first_fit::sort(problem, &mut start, Order::LargeFirst);
        let mut unlimited = start.clone();
        first_fit::fill(problem, &mut unlimited, &terms);
        polish(problem, &mut unlimited, &terms, effort);
        Self { problem, start, effort, unlimited, unlimited_terms: terms }
    }

    /// Only the caps that a plan passes are enforced in the next. A limit that is not reached thus changes nothing.
    pub fn within(&self, rooms: &Rooms) -> Board {
        let mut enforced = vec![None; rooms.len()];
        let mut board = self.unlimited.clone();
        for round in 1.. {
            let is_passed =
                |cap: &usize| rooms[*cap].is_some_and(|room| board.charged[*cap] > room.max(Quantity::ZERO));
            let passed: Vec<_> = (0..rooms.len()).filter(|cap| enforced[*cap].is_none()).filter(is_passed).collect();
            if passed.is_empty() {
                break;
            }
            passed.into_iter().for_each(|cap| enforced[cap] = rooms[cap]);
            if round > LAZY_ROUNDS {
                enforced.clone_from(rooms);
            }
            board = self.limited(&Terms { rooms: enforced.clone(), ..self.unlimited_terms.clone() });
        }
        board
    }

    fn limited(&self, terms: &Terms) -> Board {
        let frugal = Terms { frugal: true, tight: true, ..terms.clone() };
        let has_wishes =
            self.start.waiting.iter().any(|waiting| !self.problem.groups[waiting.group].ties.wishes.is_empty());
        let mut attempts = vec![(Order::LargeFirst, frugal.clone()), (Order::SmallFirst, frugal.clone())];
        if has_wishes && terms.wishes == Wishes::OnNewNodes {
            attempts.push((Order::SmallFirst, Terms { wishes: Wishes::Never, ..frugal }));
        }
        let ideal = self.shortfall(&self.unlimited);
        let mut best = self.attempt(Order::LargeFirst, terms);
        for (order, terms) in attempts {
            if self.shortfall(&best) <= ideal {
                break;
            }
            let board = self.attempt(order, &terms);
            if self.shortfall(&board) < self.shortfall(&best) {
                best = board;
            }
        }
        polish(self.problem, &mut best, terms, self.effort);
        best
    }

    /// One priority is served at a time, so that no pod holds room which a tighter packing would give to a higher one.
    fn attempt(&self, order: Order, terms: &Terms) -> Board {
        let problem = self.problem;
        let mut board = self.start.clone();
        first_fit::sort(problem, &mut board, order);
        let priority = |group: usize| problem.groups[group].batch.shape.priority;
        let bands: Vec<_> =
            board.waiting.chunk_by(|a, b| priority(a.group) == priority(b.group)).map(<[_]>::len).collect();
        let hopeless = self.unlimited.left(problem);
        let mut end = 0;
        for band in &bands {
            let part = end..end + band;
            end = part.end;
            let mut placed = first_fit::fill_part(problem, &mut board, terms, part.clone());
            for _ in 0..SQUEEZES {
                let blocked = board.waiting[part.clone()].iter().any(|waiting| waiting.left > hopeless[waiting.group]);
                if !(terms.frugal && blocked && placed > 0) {
                    break;
                }
                repack(problem, &mut board, terms, self.effort / 8 / bands.len() as u64);
                placed = first_fit::fill_part(problem, &mut board, terms, part.clone());
            }
        }
        first_fit::fill(problem, &mut board, terms);
        board
    }

    /// How far a board is from the aims that rank above price: pods left by priority, preferences dropped, tiers.
    fn shortfall(&self, board: &Board) -> (Vec<u32>, usize, usize) {
        let mut left = BTreeMap::<_, u32>::new();
        for waiting in &board.waiting {
            *left.entry(Reverse(self.problem.groups[waiting.group].batch.shape.priority)).or_default() += waiting.left;
        }
        let seats = || board.nodes.iter().flat_map(|node| &node.pods);
        let dropped = seats().map(|(seat, count)| seat.wishes_dropped * *count as usize).sum();
        (left.into_values().collect(), dropped, seats().map(|(seat, count)| seat.tier * *count as usize).sum())
    }
}

/// Lowers the price, and then lets pods have any room that this has freed.
fn polish(problem: &Problem<'_>, board: &mut Board, terms: &Terms, effort: u64) {
    repack(problem, board, terms, effort);
    let tight = Terms { tight: true, ..terms.clone() };
    loop {
        expected::choose(problem, board, terms);
        if first_fit::fill(problem, board, &tight) == 0 {
            break;
        }
    }
}

pub(super) fn price(board: &Board) -> Price {
    board.nodes.iter().map(|node| node.deal.price).sum()
}
