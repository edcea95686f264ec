//! The values at which an object's limits would block none of the pods now waiting.

use std::{cell::Cell, collections::BTreeSet};

use super::{
    board::Board,
    first_fit,
    problem::Problem,
    solve::{Solver, price},
    terms::{Rooms, Terms},
    verdicts::{Verdict, verdicts},
};
use crate::{
    limits::Breach,
    units::{Price, Quantity, Resources},
};

/// How many pods may be planned again, in all, to try values out. A plan of a few pods counts as `LEAST_PODS`.
const MOST_PODS: usize = 6_000;
const LEAST_PODS: usize = 100;
const MOST_BUMPS: usize = 4;

pub(super) struct Adviser<'p, 'a> {
    problem: &'p Problem<'a>,
    solver: &'p Solver<'p, 'a>,
    board: &'p Board,
    rooms: &'p Rooms,
    verdicts: &'p [Verdict],
    replans: Cell<usize>,
}

impl<'p, 'a> Adviser<'p, 'a> {
    pub fn new(
        problem: &'p Problem<'a>,
        solver: &'p Solver<'p, 'a>,
        board: &'p Board,
        rooms: &'p Rooms,
        verdicts: &'p [Verdict],
    ) -> Self {
        let replans = Cell::new(MOST_PODS / problem.snapshot.pending.len().max(LEAST_PODS));
        Self { problem, solver, board, rooms, verdicts, replans }
    }

    /// The account's limits that must rise, and what the cluster would then cost more.
    pub fn raise(&self, account: usize) -> (Resources, Price) {
        let problem = self.problem;
        let source = &problem.market.ledger.accounts[account].source;
        // Limits that block a pod together are lifted together.
        let lists =
            self.verdicts.iter().flat_map(|verdict| verdict.rejections.iter().flatten()).map(|one| one.breaches());
        let together = lists.filter(|breaches| breaches.iter().any(|breach| breach.source == *source)).flatten();
        let together: BTreeSet<_> = together.map(|breach| &breach.source).collect();
        if together.is_empty() {
            return Default::default();
        }
        let ledger = &problem.market.ledger;
        let lifted = self.rooms.iter().zip(&ledger.caps);
        let lifted: Rooms = lifted
            .map(|(room, cap)| room.filter(|_| !together.contains(&ledger.accounts[cap.account].source)))
            .collect();

        // Adding the smallest nodes for the blocked pods often asks for less than the cheapest plan would.
        let mut extended = self.board.clone();
        let scale = self.rooms.iter().zip(&lifted).map(|(room, kept)| kept.or(room.map(|_| Quantity::whole(i64::MAX))));
        first_fit::fill(problem, &mut extended, &Terms { frugal: true, tight: true, ..Terms::within(scale.collect()) });
        let replanned = self.replan(&lifted);
        let unlimited = &self.solver.unlimited;
        let cheapest = replanned.as_ref().unwrap_or(unlimited);
        let (modest, ample) = (self.rooms_for(account, &[&extended]), self.rooms_for(account, &[cheapest]));

        let is_lower = modest.iter().zip(&ample).any(|(a, b)| a < b) && modest.iter().zip(&ample).all(|(a, b)| a <= b);
        let tried = is_lower.then(|| self.tried(account, modest, 1)).flatten();
        let (rooms, cost) = tried.or_else(|| self.tried(account, ample, MOST_BUMPS)).unwrap_or_else(|| {
            // A limit that no plan passes changes nothing, so these values need no trial.
            let fits = self.rooms.iter().zip(&lifted).zip(&unlimited.charged);
            let suffices =
                { fits }.all(|((_, kept), charged)| kept.is_none_or(|room| *charged <= room.max(Quantity::ZERO)));
            let plans = if suffices { vec![unlimited] } else { vec![unlimited, cheapest, &extended] };
            (self.rooms_for(account, &plans), price(if suffices { unlimited } else { &extended }))
        });
        let raised = ledger.caps.iter().zip(rooms).zip(self.rooms).filter(|((_, room), before)| room > *before);
        let raised = raised.filter_map(|((cap, room), _)| Some((cap.resource.as_str(), cap.admitted + room?)));
        let cost = if together.len() > 1 { price(cheapest) } else { cost };
        (raised.collect(), (cost - price(self.board)).max(Price::ZERO))
    }

    fn replan(&self, rooms: &Rooms) -> Option<Board> {
        self.replans.set(self.replans.get().checked_sub(1)?);
        Some(self.solver.within(rooms))
    }

    /// The rooms with the account's caps raised to hold each of the plans.
    fn rooms_for(&self, account: usize, plans: &[&Board]) -> Rooms {
        let mut rooms = self.rooms.clone();
        for (cap, _) in self.problem.market.ledger.caps.iter().enumerate().filter(|(_, cap)| cap.account == account) {
            let charges = plans.iter().map(|plan| plan.charged[cap]).filter(|charged| *charged > Quantity::ZERO);
            rooms[cap] = rooms[cap].max(charges.max());
        }
        rooms
    }

    /// Plans again at these rooms, and raises them while the account still blocks a pod. Gives the plan's price too.
    fn tried(&self, account: usize, mut rooms: Rooms, attempts: usize) -> Option<(Rooms, Price)> {
        let ledger = &self.problem.market.ledger;
        for _ in 0..attempts {
            let board = self.replan(&rooms)?;
            let verdicts = verdicts(self.problem, &board, &self.solver.unlimited, &rooms);
            let own = verdicts
                .iter()
                .flat_map(Verdict::breaches)
                .filter(|breach| breach.source == ledger.accounts[account].source);
            let own: Vec<&Breach> = own.collect();
            if own.is_empty() {
                return Some((rooms, price(&board)));
            }
            for (index, cap) in ledger.caps.iter().enumerate().filter(|(_, cap)| cap.account == account) {
                let wanted = own
                    .iter()
                    .filter(|breach| breach.resource == cap.resource)
                    .map(|breach| breach.used + breach.needed - cap.used);
                rooms[index] = rooms[index].max(wanted.max());
            }
        }
        None
    }
}
