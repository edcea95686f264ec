//! `headroom status`.

use serde_json::json;

use crate::{
    desk::{ask, assert_has},
    manifests::{EMPTY_NODE, pool, web},
};

#[test]
fn status_sets_planned_nodes_apart_from_running_ones() {
    let input = [pool("main", "", "limits: {cpu: 16}"), EMPTY_NODE.to_owned(), web(2, "")].concat();
    let text = ask("status -f", &input).text();
    assert_has(&text, &["2 nodes (1 planned)", "█████▒▒▒▒▒··········", "50%  8 of 16 (4 planned)"]);
    let status = ask("status -o json -f", &input).json();
    assert_eq!((&status["nodePools"][0]["planned"]["cpu"], &status["hourlyCost"]), (&json!("4"), &json!(0.5)));
}
