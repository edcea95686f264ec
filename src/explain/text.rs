//! The small parts that sentences are made of: counts, lists, amounts, money, and text that is safe to show.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, fmt::Display, time::Duration};

use crate::{
    model::{Pod, Requirement, Test, keys},
    units::{Price, Quantity},
};

/// The month that AWS quotes prices for.
const HOURS_A_MONTH: f64 = 730.0;
const GIBIBYTE: f64 = (1u64 << 30) as f64;
const LISTED: usize = 3;

/// `text` on one line, with nothing in it that a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let defuse = |c: char| match c {
        c if !acts(c) => c,
        c if c.is_whitespace() => ' ',
        _ => char::REPLACEMENT_CHARACTER,
    };
    Cow::Owned(text.chars().map(defuse).collect())
}

/// [`printable`], and at most `most` characters long.
pub fn clip(text: &str, most: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= most {
        return text.into_owned();
    }
    text.chars().take(most.saturating_sub(3)).chain("...".chars()).collect()
}

/// `word` as one argument of a POSIX shell.
pub fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// `1 pod`, `3 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b and c`, or `a, b, c and 4 more`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, conjunction: &str) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    let rest = items.count();
    let last = if rest > 0 { format!("{rest} more") } else { shown.pop().unwrap_or_default() };
    if shown.is_empty() { last } else { format!("{} {conjunction} {last}", shown.join(", ")) }
}

/// A [`list`] with like items counted, commonest first: `12 x a, b, c and 4 more`, where 4 counts items too.
pub fn tally(items: impl IntoIterator<Item = String>) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let rest = counts.split_off(counts.len().min(LISTED));
    let shown = counts.into_iter().map(|(item, count)| if count == 1 { item } else { format!("{count} x {item}") });
    list(shown.chain(rest.into_iter().flat_map(|(item, count)| vec![item; count])), "and")
}

/// An amount to read at a glance, such as `29.6Gi`. What is meant to be pasted uses [`Quantity::display_as`].
pub fn amount(resource: &str, amount: Quantity) -> String {
    let decimal = |number: f64, places: usize| {
        format!("{number:.places$}").trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let (exact, number) = (amount.display_as(resource), amount.as_f64());
    match resource {
        keys::HOURLY_COST => dollars(number),
        keys::CPU if number >= 1.0 => decimal(number, 3),
        keys::MEMORY | keys::EPHEMERAL_STORAGE if number >= GIBIBYTE && !exact.ends_with("Ti") => {
            format!("{}Gi", decimal(number / GIBIBYTE, 2))
        }
        _ => exact,
    }
}

/// Cents, and a tenth of one where that matters.
pub fn dollars(dollars: f64) -> String {
    let fine = format!("${dollars:.3}");
    if dollars.abs() < 1.0 && !fine.ends_with('0') { fine } else { format!("${dollars:.2}") }
}

pub fn hourly(price: Price) -> String {
    format!("{}/h", dollars(price.dollars()))
}

/// Dollars a month, to the cent.
pub fn monthly_dollars(price: Price) -> f64 {
    (price.dollars() * HOURS_A_MONTH * 100.0).round() / 100.0
}

/// `$0.096/h, $70 a month`.
pub fn cost(price: Price) -> String {
    format!("{}, ${:.0} a month", hourly(price), monthly_dollars(price))
}

/// `45s`, `12m`, `3h` or `2d`, rounded down.
pub fn span(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ 120..7_200 => format!("{}m", seconds / 60),
        seconds @ 7_200..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn requirement(Requirement { key, test }: &Requirement) -> String {
    let key = if key == keys::NODE_NAME_FIELD { "metadata.name" } else { key.as_str() };
    match test {
        Test::In(values) if values.is_empty() => "a node selector term that matches nothing".to_owned(),
        Test::In(values) => format!("{key}={}", list(values, "or")),
        Test::NotIn(values) => format!("{key}!={}", list(values, "and")),
        Test::Exists => format!("label {key}"),
        Test::DoesNotExist => format!("a node without label {key}"),
        Test::AtLeast(bound) => format!("{key}>={bound}"),
        Test::AtMost(bound) => format!("{key}<={bound}"),
    }
}

/// `Deployment shop/web`, or `Pod shop/debug` for a pod without a controller.
pub fn workload(pod: &Pod) -> String {
    let (kind, name) = pod.shape.controller().filter(|_| !pod.shape.is_mirror()).unwrap_or(("Pod", pod.name.as_str()));
    format!("{kind} {}/{name}", pod.shape.namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_defused() {
        assert_eq!(printable("a\x1b[2Jb\nc\u{202e}"), "a\u{fffd}[2Jb c\u{fffd}");
        assert_eq!(clip("ééééééé", 5), "éé...");
    }

    #[test]
    fn shell_words_stay_one_word() {
        assert_eq!(shell_word("x86"), "x86");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
        assert_eq!(shell_word(""), "''");
    }

    #[test]
    fn long_lists_are_cut_short() {
        assert_eq!(list(["a"], "or"), "a");
        assert_eq!(list(["a", "b", "c"], "or"), "a, b or c");
        assert_eq!(list(1..=7, "and"), "1, 2, 3 and 4 more");
    }

    #[test]
    fn like_items_are_counted() {
        let tallied = |items: &str| tally(items.chars().map(String::from));
        assert_eq!(tallied("abb"), "2 x b and a");
        assert_eq!(tallied("aaabbccdde"), "3 x a, 2 x b, 2 x c and 3 more");
    }

    #[test]
    fn amounts_read_at_a_glance() {
        let cases = [
            ("cpu", "1000", "1000"),
            ("cpu", "7910m", "7.91"),
            ("cpu", "250m", "250m"),
            ("memory", "30310Mi", "29.6Gi"),
            ("memory", "100Gi", "100Gi"),
            ("memory", "512Mi", "512Mi"),
            ("hourly-cost", "0.5", "$0.50"),
            ("hourly-cost", "96m", "$0.096"),
            ("nvidia.com/gpu", "2", "2"),
        ];
        for (resource, quantity, expected) in cases {
            assert_eq!(amount(resource, quantity.parse().unwrap()), expected);
        }
    }
}
