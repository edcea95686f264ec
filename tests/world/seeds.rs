//! Random lives. `HEADROOM_SEEDS` says how many, and `HEADROOM_FIRST_SEED` where they begin.

use std::{
    env,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use serde_json::Value;

use crate::{
    features::{self, WIDGET},
    generator::life,
    script::{Outcome, Script},
};

const SEEDS: u64 = 200;
const FEATURE_SEEDS: u64 = 60;
const MOST_STORIES: usize = 3;

/// What shows that a feature took effect: the words of a line of the timeline, or of an object at the end.
const EFFECTS: [&[&str]; 12] = [
    &["created nodeclaim", "capacity_type=reserved"],
    &["its reservation has ended"],
    &["deleting nodeclaim", "its capacity block ends"],
    &["created nodeclaim", "nodepool=fixed"],
    &["deleting nodeclaim", "nodepool=fixed", "reason=drifted"],
    &["deleting nodeclaim", "reason=scaled_down"],
    &["karpenter.sh/price-overlay-applied"],
    &[r#""kind":"Node""#, WIDGET],
    &[r#""kind":"CapacityBuffer""#, "FitsExistingCapacity"],
    &["deleting nodeclaim", "reason=unhealthy"],
    &["created nodeclaim", "nodepool=devices"],
    &["created nodeclaim", "nodepool=tiered"],
];

fn number(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect("a number"))
}

fn chosen_seeds(default: u64) -> Range<u64> {
    let first = number("HEADROOM_FIRST_SEED", 0);
    first..first + number("HEADROOM_SEEDS", default)
}

/// Plays each life to its rest, shows its outcome to `observe`, and fails if any broke an invariant.
fn play(seeds: Range<u64>, life: fn(u64) -> Script, observe: impl Fn(&Outcome) + Sync) {
    let (first, end) = (seeds.start, seeds.end);
    let next = AtomicU64::new(first);
    let [launches, evictions, moves] = [(); 3].map(|()| AtomicU64::new(0));
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
        let failures = seeds.filter_map(|seed| {
            let outcome = life(seed).settled();
            observe(&outcome);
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

fn has_all(texts: &[String], words: &[&str]) -> bool {
    texts.iter().any(|text| words.iter().all(|word| text.contains(word)))
}

#[test]
fn every_promise_holds_through_a_life_with_faults() {
    play(chosen_seeds(SEEDS), life, |_| ());
}

#[test]
fn the_features_keep_each_promise_through_a_life_with_faults() {
    let (seeds, lives) = (chosen_seeds(FEATURE_SEEDS), EFFECTS.map(|_| AtomicU64::new(0)));
    let are_enough = seeds.end - seeds.start >= FEATURE_SEEDS;
    play(seeds, features::life, |outcome| {
        let objects: Vec<_> = outcome.0.objects.iter().map(Value::to_string).collect();
        for (words, count) in EFFECTS.iter().zip(&lives) {
            let shows = has_all(&outcome.0.timeline, words) || has_all(&objects, words);
            count.fetch_add(u64::from(shows), Ordering::Relaxed);
        }
    });
    for (words, count) in EFFECTS.iter().zip(lives.map(AtomicU64::into_inner)) {
        println!("{count} lives show {words:?}");
        assert!(count > 0 || !are_enough, "no life shows {words:?}");
    }
}

/// Waiting pods would take a static node's successor in the first two, and a buffer puts a second limit in their way in the last.
#[test]
fn static_pools_and_buffers_come_to_rest_beside_blocked_pods() {
    for seed in [128, 490, 739] {
        play(seed..seed + 1, features::life, |_| ());
    }
}

#[test]
fn each_feature_is_laid_over_several_lives() {
    let written = |seed: u64| -> Vec<String> {
        let script = features::life(seed);
        let catalog = serde_json::to_string(&*script.options.catalog).unwrap();
        script.lines.iter().map(Value::to_string).chain([catalog]).chain(script.options.flags.clone()).collect()
    };
    let lives: Vec<_> = (0..FEATURE_SEEDS).map(written).collect();
    let uses: [&[&str]; 18] = [
        &["NodePool", r#""reserved""#],
        &["endTime"],
        &["capacityBlock"],
        &["NodePool", "replicas", "limits"],
        &["NodePool", "replicas", "release"],
        &["NodePool", "replicas", "minValues"],
        &["NodeOverlay", "priceAdjustment"],
        &["NodeOverlay", WIDGET],
        &["NodeOverlay", "karpenter.sh/nodepool"],
        &["NodeOverlay", "delete"],
        &["CapacityBuffer", "scalableRef"],
        &["CapacityBuffer", "podTemplateRef"],
        &["CapacityBuffer", "delete"],
        &["NodeRepair=true"],
        &["impaired"],
        &["resourceClaimTemplateName"],
        &[r#""operator":"Gt""#],
        &[r#""operator":"Lt""#],
    ];
    for words in uses {
        let count = lives.iter().filter(|texts| has_all(texts, words)).count();
        assert!(count >= 3, "only {count} lives have {words:?}");
    }
}

#[test]
fn the_same_seed_gives_the_same_life() {
    let plain = (0..6).map(|seed| [life(seed), life(seed)]);
    for twins in plain.chain((0..2).map(|seed| [features::life(seed), features::life(seed)])) {
        let [one, other] = twins.map(|script| script.settled().0);
        assert_eq!(one.timeline, other.timeline);
        assert_eq!((one.cost, one.objects), (other.cost, other.objects));
    }
}
