use std::collections::BTreeSet;

use super::*;
use crate::{
    disruption::fixtures::*,
    model::{Cause, Protection, Removal, Stage, keys},
    units::Quantity,
};

fn circumstances() -> Circumstances {
    Circumstances {
        options: Options::default(),
        patience: Duration::from_secs(1200),
        is_stopping: false,
        knows_every_pod: true,
    }
}

/// A large machine `c0` with one pod, marked for its move, and a held replacement `c1` of this type.
fn preparing(replacement: &str) -> (Snapshot, MoveRecord) {
    let before = cluster(&[("large", 1)]);
    let record = moves(&before).remove(0).record(&before, vec!["c1".into()]);
    let mut snapshot = cluster(&[("large", 1), (replacement, 0)]);
    pod_of(&mut snapshot, 0).uid = "first".into();
    facts_of(&mut snapshot, 0).leaving = Some(Leaving::Tainted);
    claim_of(&mut snapshot, 0).marked = true;
    hold(&mut snapshot, 1, "first");
    claim_of(&mut snapshot, 1).provisional = true;
    (snapshot, record)
}

fn hold(snapshot: &mut Snapshot, machine: usize, pod: &str) {
    let claim = claim_of(snapshot, machine);
    (claim.replaces, claim.awaited_pods) = (vec!["c0".into()], Some(BTreeSet::from([pod.to_owned()])));
}

fn delete(snapshot: &mut Snapshot, machine: usize, cause: Cause) {
    let removal = Removal { cause, detail: String::new() };
    facts_of(snapshot, machine).leaving = Some(Leaving::Deleted { since: at(NOW), removal });
}

fn step(snapshot: &Snapshot, record: &MoveRecord, phase: MovePhase) -> Step {
    next_step(snapshot, &MoveRecord { phase, ..record.clone() }, &circumstances())
}

fn claims(names: &str) -> Vec<String> {
    names.split(' ').map(str::to_owned).collect()
}

#[test]
fn an_empty_machine_that_gained_a_pod_drops_out() {
    let planned = moves(&cluster(&[("small", 0), ("small", 0)])).remove(0);
    let checked = recheck(&cluster(&[("small", 1), ("small", 0)]), &Options::default(), &planned).unwrap();
    assert_eq!(summary(&[checked]), ["Empty n1 ->"]);
}

#[test]
fn a_move_is_marked_waits_for_its_replacement_and_takes_the_roll_before_it_commits() {
    let (mut snapshot, record) = preparing("small");
    let next = |snapshot: &Snapshot, knows_every_pod| {
        next_step(snapshot, &record, &Circumstances { knows_every_pod, ..circumstances() })
    };
    assert_eq!([next(&snapshot, false), next(&snapshot, true)], [Step::RollCall, Step::Commit(claims("c0"))]);
    facts_of(&mut snapshot, 1).stage = Stage::Launched;
    assert_eq!(next(&snapshot, true), Step::Wait(Some(at(NOW + 1200))));
    claim_of(&mut snapshot, 0).marked = false;
    assert_eq!(next(&snapshot, true), Step::Mark(claims("c0")));
    snapshot.machines.pop();
    assert_eq!(next(&snapshot, true), Step::CallOff(Blocker::ReplacementFailed("c1".into())));
}

#[test]
fn the_last_check_sees_the_real_price_protected_pods_and_lost_room() {
    let objection = |snapshot: &Snapshot, record: &MoveRecord| match step(snapshot, record, MovePhase::Preparing) {
        Step::CallOff(blocker) => blocker,
        other => panic!("{other:?} goes on"),
    };
    let (snapshot, record) = preparing("large");
    assert!(matches!(objection(&snapshot, &record), Blocker::ReplacementsTooDear { .. }));

    let (mut snapshot, record) = preparing("small");
    snapshot.machines[1].pods = machine(1, "small", 2).pods;
    assert_eq!(objection(&snapshot, &record), Blocker::NoRoom);
    pod_of(&mut snapshot, 0).protection = Protection::Always;
    assert!(matches!(objection(&snapshot, &record), Blocker::Pod(PodBlock::Protected(_))));
}

#[test]
fn a_pod_budget_that_is_used_up_is_waited_for_but_not_for_ever() {
    let (mut snapshot, record) = preparing("small");
    snapshot.pod_budgets = vec![Arc::new(pod_budget(0))];
    assert_eq!(step(&snapshot, &record, MovePhase::Preparing), Step::Wait(Some(at(NOW + 120))));
    snapshot.now = at(NOW + 120);
    assert!(matches!(step(&snapshot, &record, MovePhase::Preparing), Step::CallOff(Blocker::Pod(_))));
}

#[test]
fn a_last_check_that_nothing_followed_is_made_again() {
    let (mut snapshot, record) = preparing("small");
    pod_of(&mut snapshot, 0).protection = Protection::Always;
    assert_eq!(step(&snapshot, &record, MovePhase::Committed), Step::Remove(claims("c0")));
    snapshot.now = at(NOW + 30);
    assert!(matches!(step(&snapshot, &record, MovePhase::Committed), Step::CallOff(Blocker::Pod(_))));
}

#[test]
fn replacements_open_in_turn_and_all_at_once_when_a_turn_is_stuck_or_time_is_short() {
    let (mut snapshot, mut record) = preparing("small");
    delete(&mut snapshot, 0, Cause::Underutilized);
    snapshot.machines.extend([machine(2, "small", 0), machine(3, "small", 0)]);
    hold(&mut snapshot, 2, "second");
    hold(&mut snapshot, 3, "third");
    record.replacements = claims("c1 c2 c3");
    let next = |snapshot: &Snapshot| step(snapshot, &record, MovePhase::Committed);
    assert_eq!(next(&snapshot), Step::Open(claims("c1")));

    claim_of(&mut snapshot, 1).awaited_pods = None;
    assert_eq!(next(&snapshot), Step::Wait(Some(at(NOW + 60))));
    assert_eq!(next(&Snapshot { now: at(NOW + 60), ..snapshot.clone() }), Step::Open(claims("c2 c3")));
    let mut interrupted = snapshot.clone();
    delete(&mut interrupted, 0, Cause::Interrupted);
    assert_eq!(next(&interrupted), Step::Open(claims("c2 c3")));

    pod_of(&mut snapshot, 0).deletion = Some(at(NOW + 35));
    (claim_of(&mut snapshot, 0).last_pod_event, snapshot.now) = (Some(at(NOW + 5)), at(NOW + 5));
    assert_eq!(next(&snapshot), Step::Wait(Some(at(NOW + 7))));
    snapshot.now = at(NOW + 7);
    assert_eq!(next(&snapshot), Step::Open(claims("c2")));
}

#[test]
fn only_a_launch_for_the_evicted_pods_that_eats_the_saving_undoes_a_move() {
    let (mut snapshot, record) = preparing("small");
    let evicted = snapshot.machines.remove(0).pods[0].shape.key();
    claim_of(&mut snapshot, 0).awaited_pods = None;
    let ending = |instance_type: &str, shape: &str| {
        let mut after = Snapshot { now: at(NOW + 10), ..snapshot.clone() };
        after.machines.push(machine(2, instance_type, 0));
        let claim = claim_of(&mut after, 1);
        (claim.created, claim.planned_pods) = (at(NOW + 5), [(shape.to_owned(), 1)].into());
        step(&after, &record, MovePhase::Committed)
    };
    let endings = [ending("large", &evicted), ending("small", &evicted), ending("large", "another")];
    assert_eq!(endings, [true, false, false].map(|was_undone| Step::Finish { was_undone }));
}

#[test]
fn a_called_off_move_keeps_its_taints_only_while_a_limit_has_no_room_for_both() {
    let (mut snapshot, record) = preparing("small");
    let next = |snapshot: &Snapshot| step(snapshot, &record, MovePhase::CalledOff);
    assert_eq!(next(&snapshot), Step::Cancel(claims("c1")));
    delete(&mut snapshot, 1, Cause::MoveCancelled);
    assert_eq!(next(&snapshot), Step::Unmark(claims("c0")));

    // The allowance of one node has gone to a machine whose drain began earlier.
    set_budget(&mut snapshot, 1);
    pool_of(&mut snapshot).limits.set(keys::CPU, Quantity::whole(16));
    snapshot.machines.push(machine(2, "small", 0));
    delete(&mut snapshot, 2, Cause::MoveCancelled);
    assert_eq!(next(&snapshot), Step::Wait(None));

    snapshot.machines.truncate(1);
    assert_eq!(next(&snapshot), Step::Unmark(claims("c0")));
    (facts_of(&mut snapshot, 0).leaving, claim_of(&mut snapshot, 0).marked) = (None, false);
    assert_eq!(next(&snapshot), Step::Finish { was_undone: false });
}

#[test]
fn a_called_off_move_does_not_wait_for_a_replacement_that_a_lowered_limit_does_not_count() {
    let (mut snapshot, record) = preparing("small");
    delete(&mut snapshot, 1, Cause::MoveCancelled);
    pool_of(&mut snapshot).limits.set(keys::CPU, Quantity::whole(8));
    assert_eq!(step(&snapshot, &record, MovePhase::CalledOff), Step::Unmark(claims("c0")));
}

#[test]
fn a_replacement_with_ready_pods_stays_only_if_it_fits_beside_the_machines_of_every_move() {
    let (mut snapshot, record) = preparing("small");
    snapshot.machines[1].pods = machine(1, "small", 1).pods;
    let claim = claim_of(&mut snapshot, 1);
    (claim.awaited_pods, claim.provisional) = (None, false);
    snapshot.machines.push(machine(2, "medium", 1));
    facts_of(&mut snapshot, 2).leaving = Some(Leaving::Tainted);
    let steps = [16 + 2 + 4, 16 + 2 + 3].map(|cores| {
        pool_of(&mut snapshot).limits.set(keys::CPU, Quantity::whole(cores));
        step(&snapshot, &record, MovePhase::CalledOff)
    });
    assert_eq!(steps, [Step::Unmark(claims("c0")), Step::Cancel(claims("c1"))]);
}

#[test]
fn the_stored_form_of_a_move_stays_readable() {
    let stored = r#"{"reason":"Drifted","phase":"Committed","since":"2027-01-04T08:00:00Z","detail":"replace n0",
        "claims":["c0"],"replacements":["c1"],"hosts":["n2"],"shapes":["0123456789ab"],"ceiling":0.5}"#;
    let record: MoveRecord = serde_json::from_str(stored).unwrap();
    assert_eq!(serde_json::json!(record), serde_json::from_str::<serde_json::Value>(stored).unwrap());
}
