//! The forms that input takes, and how bad input is refused.

use std::{io::Write, process::Stdio};

use serde_json::{Value, json};

use crate::{
    desk::{Desk, ask, assert_has},
    manifests::{CATALOG, open_pool, pool, web},
};

#[test]
fn bad_input_is_named_by_file_object_and_field() {
    ask("plan", web(1, "").replace("cpu: 3", "cpu: lots")).assert_fails_with(&["input.yaml", "web", "cpu", "lots"]);
    ask("plan", pool("main", "", "weight: heavy")).assert_fails_with(&["input.yaml", "main", "weight"]);
    ask("plan", "kind: Pod\nmetadata: {name: [\n").assert_fails_with(&["input.yaml", "line"]);
    let desk = Desk::new();
    desk.run("plan absent.yaml").assert_fails_with(&["absent.yaml"]);
    desk.write("pool.yaml", open_pool());
    desk.write("broken.json", CATALOG.replace("0.25", "-1"));
    desk.run("plan pool.yaml --catalog broken.json").assert_fails_with(&["broken.json", "price"]);
}

#[test]
fn more_than_a_million_replicas_are_refused() {
    ask("plan", [open_pool(), web(1_000_001, "")].concat()).assert_fails_with(&["input.yaml", "web", "replicas"]);
}

#[test]
fn every_way_of_writing_the_input_gives_the_same_plan() {
    let plain = [open_pool(), web(2, "")].concat();
    let expected = ask("plan -o json", &plain).text();
    assert_has(&expected, &["default/web-1"]);

    let items = [open_pool(), web(2, "")].map(|yaml| serde_yaml::from_str::<Value>(&yaml).unwrap());
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let anchored = plain
        .replace("matchLabels: {app: web}", "matchLabels: &app {app: web}")
        .replace("{labels: {app: web}}", "{labels: {<<: *app}}");
    let spellings = [
        ("CRLF", plain.replace('\n', "\r\n")),
        ("BOM", format!("\u{feff}{plain}")),
        ("JSON List", list.to_string()),
        ("YAML List", serde_yaml::to_string(&list).unwrap()),
        ("anchors", anchored),
        (
            "Helm",
            format!("---\n# Source: empty.yaml\n{plain}---\napiVersion: v1\nkind: Service\nmetadata: {{name: web}}\n"),
        ),
    ];
    for (name, spelling) in spellings {
        assert_eq!(ask("plan -o json", spelling).text(), expected, "{name}");
    }

    let desk = Desk::new();
    desk.write("manifests/pool.yml", open_pool());
    desk.write("manifests/apps/web.yaml", web(2, ""));
    desk.write("manifests/README.md", "not: [yaml");
    assert_eq!(desk.run("plan manifests -o json --catalog catalog.json").text(), expected);

    let mut piped = desk.command("plan - -o json --catalog catalog.json").stdin(Stdio::piped()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all(plain.as_bytes()).unwrap();
    assert_eq!(String::from_utf8(piped.wait_with_output().unwrap().stdout).unwrap(), expected);
}

#[test]
fn the_namespace_flag_places_manifests_that_name_none() {
    let plan = ask("-n shop plan -o json", [open_pool(), web(1, "")].concat()).json();
    assert_eq!(plan["nodeClaims"][0]["pods"], json!(["shop/web-0"]));
}
