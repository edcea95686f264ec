//! DisruptionPolicies in files.

use serde_json::json;

use crate::{
    desk::{ask, assert_has},
    manifests::{EMPTY_NODE, open_pool},
};

const CLAIM: &str = "---
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: c1, creationTimestamp: '2020-01-01T00:00:00Z', labels: {karpenter.sh/nodepool: main}}
spec: {expireAfter: Never, requirements: [], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}
status: {providerID: 'aws:///z-1a/i-1'}
";

fn with_policy(spec: &str) -> String {
    let policy =
        format!("---\napiVersion: headroom.sh/v1alpha1\nkind: DisruptionPolicy\nmetadata: {{name: p}}\nspec: {spec}\n");
    [&open_pool(), EMPTY_NODE, CLAIM, &policy].concat()
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn plan_why_and_status_obey_a_pause_and_a_window_and_say_until_when() {
    let moves =
        |spec: &str| ask("plan -o json", with_policy(spec)).json()["consolidation"]["moves"].as_array().unwrap().len();
    assert_eq!(moves("{pausedUntil: '2999-01-01T00:00:00Z', nodePoolSelector: {matchLabels: {team: other}}}"), 1);
    for (spec, said) in [
        ("{pausedUntil: '2999-01-01T00:00:00Z'}", "pauses disruption until 2999-01-01T00:00:00Z"),
        (
            "{windows: [{reasons: [Empty], schedule: '0 9 29 2 *', duration: 1s, timeZone: Asia/Tokyo}]}",
            "-02-29T00:00:00Z",
        ),
    ] {
        assert_eq!(moves(spec), 0);
        for question in ["plan", "why node/idle -f", "status -f"] {
            assert_has(&words(&ask(question, with_policy(spec)).text()), &[said]);
        }
    }
}

#[test]
fn status_shows_a_roll_with_what_holds_it_and_its_end() {
    let drifted = "status: {conditions: [{type: Drifted, status: 'True', message: the image changed}], ";
    let input = with_policy("{pausedUntil: '2999-01-01T00:00:00Z'}")
        .replace("status: {providerID", &format!("{drifted}providerID"));
    let roll = ask("status -o json -f", &input).json()["nodePools"][0]["roll"].take();
    assert_eq!(
        [&roll["change"], &roll["left"], &roll["ends"]],
        [&json!("the image changed"), &json!(1), &json!("2999-01-01T00:05:00Z")]
    );
    assert_has(
        &words(&ask("status -f", &input).text()),
        &["0 nodes done, 1 left, should end by 2999", "held: DisruptionPolicy p"],
    );
}

#[test]
fn a_mistake_in_a_policy_is_refused_with_its_field() {
    for (spec, field) in [
        ("{surge: always}", "spec.surge"),
        ("{podCoolDown: 1h}", "spec.podCoolDown"),
        ("{expiry: {lead: 1d}}", "spec.expiry.lead"),
        ("{windows: [{schedule: '@daily', duration: 1h, timeZone: CEST}]}", "spec.windows[0].timeZone"),
    ] {
        ask("plan", with_policy(spec)).assert_fails_with(&["input.yaml", "DisruptionPolicy", field]);
    }
}
