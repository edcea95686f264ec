//! Sets of CPUs, as the kubelet takes them.

use std::ops::RangeInclusive;

/// The numbers of the CPUs in a list such as `0-1,4`.
pub fn parse_cpu_set(text: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let ranges = text.split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.trim().parse::<u32>().ok()?, last.trim().parse::<u32>().ok()?);
        (first <= last).then_some(first..=last)
    });
    ranges.collect()
}
