//! Damaged copies of good texts, for the tests of parsers. `HEADROOM_FUZZ=1000000` makes more of them.

use std::{env, panic};

use fastrand::Rng;

const DEFAULT_ROUNDS: u64 = 1_500;
const SCRAPS: [&str; 44] = [
    "0",
    "9",
    "-",
    "+",
    ".",
    "e",
    "E",
    "/",
    "*",
    ",",
    ":",
    ": ",
    " ",
    "\n",
    "\r\n",
    "\t",
    "\0",
    "é",
    "\u{85}",
    "\u{2028}",
    "\u{feff}",
    "😀",
    "\"",
    "'",
    "\\",
    "[",
    "]",
    "{",
    "}",
    "&",
    "!",
    "%",
    "#",
    "|",
    ">",
    "?",
    "@",
    "=",
    "--",
    "Ei",
    "e308",
    "99999999999999999999",
    "9223372036854775807",
    "2147483647",
];

/// Fails with the text that makes `parse` panic.
pub fn survives(samples: &[&str], parse: impl Fn(&str)) {
    let rounds = env::var("HEADROOM_FUZZ").map_or(DEFAULT_ROUNDS, |rounds| rounds.parse().expect("a number"));
    let mut failures = Vec::new();
    for seed in 0..rounds {
        let rng = &mut Rng::with_seed(seed);
        let mut text: Vec<_> = samples[rng.usize(..samples.len())].chars().collect();
        for _ in 0..rng.usize(1..=4) {
            let start = rng.usize(..=text.len());
            let end = rng.usize(start..=text.len().min(start + 6));
            let patch = match rng.usize(..8) {
                0 => Vec::new(),
                1 => text[start..end].repeat(rng.usize(2..20)),
                2 => samples[rng.usize(..samples.len())].chars().skip(rng.usize(..30)).take(rng.usize(..30)).collect(),
                _ => SCRAPS[rng.usize(..SCRAPS.len())].chars().collect(),
            };
            text.splice(start..if rng.bool() { start } else { end }, patch);
        }
        let text: String = text.into_iter().collect();
        if panic::catch_unwind(panic::AssertUnwindSafe(|| parse(&text))).is_err() {
            failures.push(text);
        }
    }
    failures.sort_by_key(String::len);
    assert!(failures.is_empty(), "{} texts fail, such as {:?}", failures.len(), &failures[..failures.len().min(8)]);
}
