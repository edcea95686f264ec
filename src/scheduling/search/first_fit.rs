//! Gives each waiting pod the first place that keeps the draft valid.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, ptr};

use rustc_hash::FxHashMap;

use super::{
    affinity,
    draft::Draft,
    seating::{Pools, Seating},
    strategy::Strategy,
};
use crate::{
    model::PodShape,
    scheduling::input::{
        problem::{Group, Problem},
        sets::Set,
        topology::Wish,
    },
};

/// In the packer's units.
const WORK_PER_POD: u64 = 150;

/// Large pods first packs best, and small pods first fits the most under a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    LargeFirst,
    SmallFirst,
}

pub fn sort(problem: &Problem<'_>, draft: &mut Draft, order: Order) {
    draft.waiting.sort_by(|a, b| {
        let (first, second) = (&problem.groups[a.group], &problem.groups[b.group]);
        let rank = |group: &Group<'_>| {
            (
                Reverse(group.batch.shape.priority),
                group.circle.is_none(),
                affinity::wishes_to_follow(group),
                group.options,
            )
        };
        let size = first.size.total_cmp(&second.size);
        let size = if order == Order::LargeFirst { size.reverse() } else { size };
        rank(first).cmp(&rank(second)).then(size).then(a.group.cmp(&b.group))
    });
}

/// Moves the groups that have pods `left` to the front.
pub fn put_first(draft: &mut Draft, left: &[u32]) {
    draft.waiting.sort_by_key(|waiting| left[waiting.group] == 0);
}

pub fn fill(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy) -> u32 {
    fill_some(problem, draft, strategy, 0..draft.waiting.len())
}

/// Places what it can of the waiting groups at these positions, and says how many pods that was.
pub fn fill_some(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy, positions: Range<usize>) -> u32 {
    let (mut placed, mut is_first_round) = (0, true);
    // One group's pods can open the way for another's, through an affinity or a spread.
    loop {
        let before = placed;
        for position in if is_first_round { positions.clone() } else { 0..positions.end } {
            let waiting = draft.waiting[position];
            if !is_first_round && problem.groups[waiting.group].ties.rules.is_empty() && position < positions.start {
                continue;
            }
            let count = place(problem, draft, strategy, waiting.group, waiting.left);
            draft.waiting[position].left -= count;
            placed += count;
            problem.spend(u64::from(count) * WORK_PER_POD);
        }
        is_first_round = false;
        if placed == before {
            return placed;
        }
    }
}

fn place(problem: &Problem<'_>, draft: &mut Draft, strategy: &Strategy, group: usize, wanted: u32) -> u32 {
    if wanted == 0 || problem.groups[group].faulty {
        return 0;
    }
    let has_last_resort = problem.groups[group].welcome != problem.market.offers.everything;
    let mut placed = 0;
    for pools in [Pools::Welcoming, Pools::All].into_iter().take(1 + usize::from(has_last_resort)) {
        while placed < wanted {
            let (before, wishes) = (placed, keepable_wishes(problem, draft, strategy, group, pools));
            let relaxed = wishes.is_empty();
            let mut seating = Seating::new(problem, strategy, group, wishes, pools);
            while placed < wanted
                && let Some(spot) = seating.next(draft)
            {
                seating.take(draft, spot);
                placed += 1;
            }
            if relaxed || placed == before {
                break;
            }
        }
    }
    placed
}

/// Each preference that can be met together with the more important ones.
fn keepable_wishes<'p, 'a>(
    problem: &'p Problem<'a>,
    draft: &Draft,
    strategy: &'p Strategy,
    group: usize,
    pools: Pools,
) -> Vec<&'p Wish<'a>> {
    let mut kept = Vec::new();
    let is_heeded = problem.market.offers.sets.both(problem.groups[group].eligible.offers, strategy.ignore_preferences)
        == Set::EMPTY;
    for wish in problem.groups[group].ties.wishes.iter().filter(|wish| is_heeded && strategy.leeway_of(wish).is_some())
    {
        kept.push(wish);
        if !strategy.insists && !Seating::new(problem, strategy, group, kept.clone(), pools).can_keep_wishes(draft) {
            kept.pop();
        }
    }
    kept
}

/// Whether one more pod of the group would find a place.
pub fn has_place(problem: &Problem<'_>, draft: &Draft, strategy: &Strategy, group: usize) -> bool {
    !problem.groups[group].faulty
        && Seating::new(problem, strategy, group, Vec::new(), Pools::All).next(draft).is_some()
}

/// Gives machines the pods that they were launched for. First-fit would not find that packing again, and would launch
/// for the pods that it leaves over.
pub fn fill_reserved(problem: &Problem<'_>, draft: &mut Draft) {
    fill_nominated(problem, draft);
    let mut reserved = reservations(problem, draft);
    if reserved.is_empty() {
        return;
    }
    let keys: Vec<_> = draft.waiting.iter().map(|waiting| problem.groups[waiting.group].batch.shape.key()).collect();
    let strategy = Strategy::default();
    let mut progress = true;
    while std::mem::take(&mut progress) {
        for (position, key) in keys.iter().enumerate() {
            let group = draft.waiting[position].group;
            let Some(machines) = reserved.get_mut(key.as_str()).filter(|_| !problem.groups[group].faulty) else {
                continue;
            };
            let mut seating = Seating::new(problem, &strategy, group, Vec::new(), Pools::All);
            for (machine, places) in machines {
                while *places > 0 && draft.waiting[position].left > 0 && seating.suits_machine(draft, *machine) {
                    draft.put_on_machine(problem, group, *machine);
                    draft.waiting[position].left -= 1;
                    *places -= 1;
                    progress = true;
                }
            }
        }
    }
}

/// kube-scheduler keeps a nominated pod's room, whoever nominated it, and tries that node first.
fn fill_nominated(problem: &Problem<'_>, draft: &mut Draft) {
    let strategy = Strategy::default();
    for position in 0..draft.waiting.len() {
        let index = draft.waiting[position].group;
        let group = &problem.groups[index];
        let nominated =
            group.batch.pods.iter().filter_map(|pod| problem.nominated_machine(pod).filter(|_| !group.faulty));
        let mut seating = None;
        for machine in nominated {
            let seating =
                seating.get_or_insert_with(|| Seating::new(problem, &strategy, index, Vec::new(), Pools::All));
            if draft.waiting[position].left > 0 && seating.suits_machine(draft, machine) {
                draft.put_on_machine(problem, index, machine);
                draft.waiting[position].left -= 1;
            }
        }
    }
}

/// By shape key, the machines that still wait for such pods, and for how many.
fn reservations<'a>(problem: &Problem<'a>, draft: &Draft) -> BTreeMap<&'a str, Vec<(usize, u32)>> {
    let mut reserved = BTreeMap::<_, Vec<_>>::new();
    let mut keys = FxHashMap::default();
    let mut seated = FxHashMap::<_, Vec<&PodShape>>::default();
    for &(machine, group) in &draft.on_machines {
        seated.entry(machine).or_default().push(problem.groups[group].batch.shape);
    }
    for &index in &problem.hosts.order {
        let machine = &problem.snapshot.machines[index];
        let planned = machine.facts.claim.iter().flat_map(|claim| &claim.planned_pods);
        let mut places: BTreeMap<_, _> = planned.map(|(key, count)| (key.as_str(), *count)).collect();
        if places.is_empty() {
            continue;
        }
        let bound = machine.pods.iter().map(|pod| pod.shape.as_ref());
        for shape in bound.chain(seated.remove(&index).unwrap_or_default()) {
            let key = keys.entry(ptr::from_ref(shape)).or_insert_with(|| shape.key());
            if let Some(count) = places.get_mut(key.as_str()) {
                *count = count.saturating_sub(1);
            }
        }
        for (key, count) in places.into_iter().filter(|(_, count)| *count > 0) {
            reserved.entry(key).or_default().push((index, count));
        }
    }
    reserved
}
