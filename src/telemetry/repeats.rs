//! One root cause gives one line when it starts, a reminder now and then, and one line when it ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::model::{Timestamp, has_passed};

const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Started,
    Reminder,
    Ended,
}

/// Remembers when each cause was last mentioned.
#[derive(Debug, Default)]
pub struct Repeats {
    mentioned: BTreeMap<String, Timestamp>,
}

impl Repeats {
    /// Takes every cause that holds now, and returns those worth a line: first the ended, then the others.
    pub fn observe(&mut self, active: BTreeSet<String>, now: Timestamp) -> Vec<(String, Phase)> {
        let ended = self.mentioned.extract_if(.., |cause, _| !active.contains(cause));
        let mut due: Vec<_> = ended.map(|(cause, _)| (cause, Phase::Ended)).collect();
        for cause in active {
            let phase = match self.mentioned.get(&cause) {
                None => Phase::Started,
                Some(last) if has_passed(*last, REMINDER_INTERVAL, now) => Phase::Reminder,
                Some(_) => continue,
            };
            self.mentioned.insert(cause.clone(), now);
            due.push((cause, phase));
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_cause_is_mentioned_at_its_start_every_five_minutes_and_at_its_end() {
        let mut repeats = Repeats::default();
        let mut at = |second, holds: bool| {
            let active = holds.then(|| "class missing".to_owned()).into_iter().collect();
            repeats.observe(active, Timestamp::from_second(second).unwrap()).pop().map(|(_, phase)| phase)
        };
        assert_eq!(at(0, true), Some(Phase::Started));
        assert_eq!(at(299, true), None);
        assert_eq!(at(300, true), Some(Phase::Reminder));
        assert_eq!(at(301, true), None);
        assert_eq!(at(302, false), Some(Phase::Ended));
        assert_eq!(at(303, false), None);
        assert_eq!(at(304, true), Some(Phase::Started));
    }
}
