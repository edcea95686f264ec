//! Writes a recording line by line, plays it, and looks at the outcome.

use std::sync::Arc;

use headroom::{
    model::{Catalog, Timestamp},
    world::{self, Options, Recording, Report},
};
use serde_json::{Value, json};

use crate::manifests::{class, merged, policy};

/// Of every replay, in Unix seconds: Monday 4 January 2027.
pub const START: i64 = 1_799_020_800;
const SHORT_TIMELINE: usize = 60;

#[derive(Clone)]
pub struct Script {
    pub lines: Vec<Value>,
    pub options: Options,
    now: f64,
}

impl Script {
    /// It starts with the class `default`.
    pub fn new(catalog: &Arc<Catalog>) -> Self {
        let mut script = Self { lines: Vec::new(), options: Options::new(catalog.clone()), now: 0.0 };
        script.apply(class("default"));
        script
    }

    /// What follows happens at this second.
    pub fn at(&mut self, second: impl Into<f64>) -> &mut Self {
        self.now = second.into();
        self
    }

    fn push(&mut self, action: &str, value: Value) -> &mut Self {
        self.lines.push(json!({ "at": self.now, action: value }));
        self
    }

    pub fn apply(&mut self, manifest: Value) -> &mut Self {
        self.push("apply", manifest)
    }

    pub fn scale(&mut self, kind: &str, name: &str, replicas: usize) -> &mut Self {
        self.push("scale", json!({ "kind": kind, "name": name, "replicas": replicas }))
    }

    pub fn delete(&mut self, kind: &str, name: &str) -> &mut Self {
        self.push("delete", json!({ "kind": kind, "name": name }))
    }

    /// As `headroom pause` does.
    pub fn pause(&mut self, seconds: i64) -> &mut Self {
        let until = Timestamp::from_second(START + self.now as i64 + seconds).unwrap();
        self.apply(policy("paused", &format!("pausedUntil: '{until}'")))
    }

    /// As `headroom resume` does.
    pub fn resume(&mut self, retry: bool) -> &mut Self {
        let request = json!({ "id": self.now.to_string(), "nodePools": [], "retry": retry }).to_string();
        let mut paused = policy("paused", "");
        paused["metadata"]["annotations"] = json!({ "headroom.sh/resume": request });
        self.apply(paused)
    }

    /// `fields` is YAML.
    pub fn fault(&mut self, kind: &str, fields: &str) -> &mut Self {
        self.push("fault", merged(json!({ "kind": kind }), &format!("{{{fields}}}")))
    }

    /// Plays what happens before this second.
    pub fn until(&self, second: impl Into<f64>) -> Outcome {
        self.play(second.into(), &self.options)
    }

    /// Plays it all, and goes on until the cluster is at rest.
    pub fn settled(&self) -> Outcome {
        let mut options = self.options.clone();
        options.settles = true;
        self.play(self.lines.iter().map(second_of).fold(self.now, f64::max), &options)
    }

    fn play(&self, end: f64, options: &Options) -> Outcome {
        let mut lines: Vec<_> = self.lines.iter().filter(|line| second_of(line) <= end).cloned().collect();
        lines.sort_by(|a, b| second_of(a).total_cmp(&second_of(b)));
        let text: Vec<_> = lines.iter().chain([&json!({ "at": end })]).map(Value::to_string).collect();
        Outcome(world::replay(&Recording::parse("script", &text.join("\n")).unwrap(), options).unwrap())
    }
}

pub fn second_of(line: &Value) -> f64 {
    line["at"].as_f64().unwrap()
}

pub struct Outcome(pub Report);

impl Outcome {
    /// The violations, and what led up to the first. `HEADROOM_TIMELINE` asks for all that happened.
    pub fn story(&self) -> String {
        let Report { timeline, violations, .. } = &self.0;
        let is_whole = std::env::var_os("HEADROOM_TIMELINE").is_some();
        let end = timeline
            .iter()
            .position(|line| line.contains("VIOLATION") && !is_whole)
            .map_or(timeline.len(), |index| index + 1);
        let start = if is_whole { 0 } else { end.saturating_sub(SHORT_TIMELINE) };
        format!("{}\n{}", violations.join("\n"), timeline[start..end].join("\n"))
    }

    /// No invariant was broken. What happened is printed, for the checks that follow.
    #[track_caller]
    pub fn clean(self) -> Self {
        println!("{}", self.story());
        assert_eq!(self.0.violations, Vec::<String>::new());
        self
    }

    /// The seconds at which a line with all these words was noted or logged.
    pub fn times(&self, words: &[&str]) -> Vec<f64> {
        let lines = self.0.timeline.iter().filter(|line| words.iter().all(|word| line.contains(word)));
        lines.map(|line| line.split(' ').next().unwrap().parse().unwrap()).collect()
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.objects.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).into_iter().find(|object| object["metadata"]["name"] == name).expect("it exists")
    }

    /// The sum of a metric's series whose labels have these words.
    pub fn metric(&self, name: &str, words: &str) -> f64 {
        let series =
            self.0.metrics.lines().filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(words));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}
