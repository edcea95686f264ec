//! Random lives. `HEADROOM_SEEDS` says how many, and `HEADROOM_FIRST_SEED` where they begin.

use std::{
    env,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use crate::generator::life;

const SEEDS: u64 = 200;
const MOST_STORIES: usize = 3;

fn number(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect("a number"))
}

#[test]
fn every_promise_holds_through_a_life_with_faults() {
    let first = number("HEADROOM_FIRST_SEED", 0);
    let (next, end) = (AtomicU64::new(first), first + number("HEADROOM_SEEDS", SEEDS));
    let [launches, evictions, moves] = [(); 3].map(|()| AtomicU64::new(0));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        let failures = seeds.filter_map(|seed| {
            let outcome = life(seed).settled();
            for (sum, count) in [
                (&launches, outcome.0.launches),
                (&evictions, outcome.0.evictions),
                (&moves, outcome.times(&["disrupting node(s)"]).len()),
            ] {
                sum.fetch_add(count as u64, Ordering::Relaxed);
            }
            println!("{}", outcome.0.violations.first().map(|violation| format!("seed {seed} fails {violation}"))?);
            Some((seed, outcome.story()))
        });
        failures.collect::<Vec<_>>()
    };
    let mut failures: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort();

    println!("seeds {first}..{end}: {launches:?} launches, {moves:?} moves, {evictions:?} evictions");
    for (seed, story) in failures.iter().take(MOST_STORIES) {
        println!("\nHEADROOM_FIRST_SEED={seed} HEADROOM_SEEDS=1\n{story}");
    }
    assert_eq!(failures.iter().map(|(seed, _)| *seed).collect::<Vec<_>>(), Vec::<u64>::new());
}

#[test]
fn the_same_seed_gives_the_same_life() {
    for seed in 0..6 {
        let [one, other] = [(); 2].map(|()| life(seed).settled().0);
        assert_eq!(one.timeline, other.timeline);
        assert_eq!((one.cost, one.objects), (other.cost, other.objects));
    }
}
