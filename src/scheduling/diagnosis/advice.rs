//! The values at which an object's limits would block none of the pods now waiting. They are tried by planning again.

use std::collections::BTreeSet;

use super::leftovers::{Leftover, leftovers};
use crate::{
    limits::Rooms,
    scheduling::{
        input::{market::share_of, problem::Problem, sets::Set},
        search::{
            draft::Draft,
            first_fit,
            solve::{Solver, price},
            strategy::Strategy,
        },
    },
    units::{Price, Quantity, Resources},
};

/// No trial starts once all of a plan's have taken this much work.
const MOST_WORK: u64 = 80_000_000;
/// With more blocked pods than this, the cheapest plan for them asks for little more than the smallest.
const MOST_PODS_TO_SPARE: u32 = 1_000;
const MOST_TRIALS: u32 = 6;

pub struct Adviser<'p, 'a> {
    problem: &'p Problem<'a>,
    solver: &'p Solver<'p, 'a>,
    draft: &'p Draft,
    rooms: &'p Rooms,
    leftovers: &'p [Leftover],
    end: u64,
}

/// Rooms, and the price of the plan within them if it was seen to block nobody.
type Trial = (Rooms, Option<Price>);

impl<'p, 'a> Adviser<'p, 'a> {
    pub fn new(
        problem: &'p Problem<'a>,
        solver: &'p Solver<'p, 'a>,
        draft: &'p Draft,
        rooms: &'p Rooms,
        leftovers: &'p [Leftover],
    ) -> Self {
        Self { problem, solver, draft, rooms, leftovers, end: problem.work.get() + MOST_WORK }
    }

    /// The account's limits that must rise, and what the cluster would then cost more.
    pub fn raise(&self, account: usize) -> (Resources, Price) {
        let ledger = &self.problem.market.ledger;
        let source = &ledger.accounts[account].source;
        // Limits that block a pod together are lifted together.
        let lists =
            self.leftovers.iter().flat_map(|leftover| leftover.rejections.iter().flatten()).map(|one| one.breaches());
        let together = lists.filter(|breaches| breaches.iter().any(|breach| breach.source == *source)).flatten();
        let together: BTreeSet<_> = together.map(|breach| &breach.source).collect();
        if together.is_empty() {
            return Default::default();
        }
        let lifted = self.rooms.iter().zip(&ledger.caps);
        let lifted = lifted
            .map(|(room, cap)| room.filter(|_| !together.contains(&ledger.accounts[cap.account].source)))
            .collect();

        let replanned = self.replan(&lifted);
        let Some(cheapest) = replanned.as_ref() else { return self.untried(account, &lifted) };
        let ample = self.rooms_for(account, cheapest);
        let is_lower = |rooms: &Rooms| rooms.iter().zip(&ample).any(|(own, other)| own < other);
        let blocked: u32 =
            self.leftovers.iter().filter(|one| one.breaches().next().is_some()).map(|one| one.count).sum();
        let modest = (blocked <= MOST_PODS_TO_SPARE && self.has_time())
            .then(|| self.rooms_for(account, &self.extended(&lifted, Set::EMPTY)));
        let modest = modest.filter(is_lower).map(|rooms| self.tried(account, rooms, 2));
        let (mut rooms, cost) = match modest {
            Some((rooms, cost)) if cost.is_some() && is_lower(&rooms) => (rooms, cost),
            _ => self.tried(account, ample.clone(), MOST_TRIALS),
        };
        if cost.is_none() {
            // Limits that the plan without limits does not pass change nothing, so its usage is the safest guess.
            let unlimited = self.rooms_for(account, &self.solver.unlimited);
            rooms.iter_mut().zip(unlimited).for_each(|(room, other)| *room = other.max(*room));
        }
        let cost = cost.filter(|_| together.len() == 1).unwrap_or_else(|| price(cheapest));
        self.advice(rooms, cost)
    }

    /// For when there is no time to plan again: room for nodes of the account's own for all blocked pods, and one more.
    fn untried(&self, account: usize, lifted: &Rooms) -> (Resources, Price) {
        let market = &self.problem.market;
        let extended =
            self.extended(lifted, market.offers.sets.except(market.offers.everything, market.counted(account)));
        let mut rooms = self.rooms_for(account, &extended);
        let unlimited = self.rooms_for(account, &self.solver.unlimited);
        for (cap, room) in rooms
            .iter_mut()
            .enumerate()
            .filter(|(cap, room)| **room > self.rooms[*cap] || unlimited[*cap] > self.rooms[*cap])
        {
            let largest = extended.nodes.iter().map(|node| share_of(&node.deal.charge, cap)).max().unwrap_or_default();
            *room = room.map(|room| room + largest).max(unlimited[cap]);
        }
        self.advice(rooms, price(&extended))
    }

    fn advice(&self, rooms: Rooms, cost: Price) -> (Resources, Price) {
        let caps = self.problem.market.ledger.caps.iter();
        let raised = caps.zip(rooms).zip(self.rooms).filter(|((_, room), before)| room > *before);
        let raised = raised.filter_map(|((cap, room), _)| Some((cap.resource.as_str(), cap.admitted + room?)));
        (raised.collect(), (cost - price(self.draft)).max(Price::ZERO))
    }

    fn has_time(&self) -> bool {
        self.problem.work.get() < self.end
    }

    fn replan(&self, rooms: &Rooms) -> Option<Draft> {
        self.has_time().then(|| self.solver.within(rooms))
    }

    /// The plan with the smallest nodes added for the blocked pods. That often takes less than the cheapest plan would.
    fn extended(&self, lifted: &Rooms, barred: Set) -> Draft {
        let mut extended = self.draft.clone();
        let far = Some(Quantity::whole(i64::MAX));
        let strategy = Strategy::within(lifted.iter().map(|kept| kept.or(far)).collect());
        first_fit::fill(
            self.problem,
            &mut extended,
            &Strategy { barred, spare_limits: true, gathered: true, fill_spot: self.problem.market.spot, ..strategy },
        );
        extended
    }

    /// The rooms with the account's caps raised to hold the plan.
    fn rooms_for(&self, account: usize, plan: &Draft) -> Rooms {
        let mut rooms = self.rooms.clone();
        for (cap, _) in self.problem.market.ledger.caps.iter().enumerate().filter(|(_, cap)| cap.account == account) {
            rooms[cap] = rooms[cap].max(Some(plan.charged[cap]).filter(|charged| *charged > Quantity::ZERO));
        }
        rooms
    }

    /// Plans again at these rooms, and raises them by ever more nodes while the account still blocks a pod.
    fn tried(&self, account: usize, mut rooms: Rooms, trials: u32) -> Trial {
        let ledger = &self.problem.market.ledger;
        for trial in 0..trials {
            let Some(draft) = self.replan(&rooms) else { break };
            let leftovers = leftovers(self.problem, &draft, &self.solver.unlimited, &rooms);
            let before = rooms.clone();
            for breach in leftovers
                .iter()
                .flat_map(Leftover::breaches)
                .filter(|one| one.source == ledger.accounts[account].source)
            {
                let caps = ledger.caps.iter().zip(&mut rooms);
                for (cap, room) in caps.filter(|(cap, _)| cap.account == account && cap.resource == breach.resource) {
                    let more = Quantity::from_nanos(breach.needed.nanos() << trial.saturating_sub(1));
                    *room = Some(breach.used - cap.used + more).max(*room);
                }
            }
            if rooms == before {
                return (rooms, Some(price(&draft)));
            }
        }
        (rooms, None)
    }
}
