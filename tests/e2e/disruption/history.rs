//! Every state that a collection passes through, since polling could miss an overdrawn budget.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::{Cluster, PATIENCE, Process, eventually_some, name_of, text};

type State = BTreeMap<String, Value>;

pub struct History<'a> {
    cluster: &'a Cluster,
    path: String,
    first: State,
    watch: Process,
}

fn by_name(list: &Value) -> State {
    list["items"].as_array().unwrap().iter().map(|object| (name_of(object).to_owned(), object.clone())).collect()
}

fn versions(state: &State) -> Vec<&Value> {
    state.values().map(|object| &object["metadata"]["resourceVersion"]).collect()
}

impl<'a> History<'a> {
    /// `resource` is one of the core group, such as `nodes`.
    pub fn record(cluster: &'a Cluster, resource: &str) -> Self {
        let path = format!("/api/v1/{resource}");
        let list = cluster.request("GET", &path, &Value::Null).unwrap();
        let changes = format!("{path}?watch=1&resourceVersion={}", text(&list["metadata"]["resourceVersion"]));
        let log = cluster.path(&format!("{resource}.history"));
        let watch = Process::spawn(cluster.command("kubectl").args(["get", "--raw"]).arg(changes), log);
        Self { cluster, path, first: by_name(&list), watch }
    }

    /// How many objects matched, at first and after each change until now.
    pub fn counts(&self, matches: impl Fn(&Value) -> bool) -> Vec<usize> {
        let count = |state: &State| state.values().filter(|&object| matches(object)).count();
        eventually_some("the watch catches up", PATIENCE, || {
            let mut state = self.first.clone();
            let mut counts = vec![count(&state)];
            for line in self.watch.output().lines() {
                let change: Value = serde_json::from_str(line).expect(line);
                let name = name_of(&change["object"]).to_owned();
                if change["type"] == "DELETED" {
                    state.remove(&name);
                } else {
                    state.insert(name, change["object"].clone());
                }
                counts.push(count(&state));
            }
            let live = by_name(&self.cluster.request("GET", &self.path, &Value::Null).unwrap());
            (versions(&state) == versions(&live)).then_some(counts)
        })
    }
}
