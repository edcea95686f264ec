//! One scrape of /metrics.

use std::collections::BTreeMap;

pub struct Metrics {
    pub page: String,
    pub samples: Vec<Sample>,
}

pub struct Sample {
    pub name: String,
    /// Values are as written, escapes included.
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Metrics {
    pub(super) fn parse(page: String) -> Self {
        let samples = page.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(sample).collect();
        Self { page, samples }
    }

    /// The sum of the series that have this name and at least these labels, or `None` if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let matches = |sample: &&Sample| {
            sample.name == name
                && labels.iter().all(|(key, value)| sample.labels.get(*key).map(String::as_str) == Some(*value))
        };
        self.samples.iter().filter(matches).map(|sample| sample.value).reduce(|sum, value| sum + value)
    }
}

fn sample(line: &str) -> Sample {
    let (series, value) = line.rsplit_once(' ').expect("a sample has a value");
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let pairs = labels.trim_end_matches('}').trim_end_matches('"').split("\",");
    let pairs = pairs.filter_map(|pair| pair.split_once('='));
    let labels = pairs.map(|(key, value)| (key.to_owned(), value.trim_start_matches('"').to_owned())).collect();
    Sample { name: name.to_owned(), labels, value: value.parse().expect("a sample's value is a number") }
}
