//! Label requirements and the selectors built from them.

use std::collections::BTreeMap;

use super::keys;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    /// `Gte`, and `Gt` of one less.
    AtLeast(i64),
    /// `Lte`, and `Lt` of one more.
    AtMost(i64),
}

impl Test {
    pub fn admits(&self, value: Option<&str>) -> bool {
        let listed = |values: &[String]| value.is_some_and(|value| values.iter().any(|listed| listed == value));
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => listed(values),
            Self::NotIn(values) => !listed(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::AtLeast(bound) => number().is_some_and(|number| number >= *bound),
            Self::AtMost(bound) => number().is_some_and(|number| number <= *bound),
        }
    }
}

/// A test of one label. Keys of node labels are [canonical](keys::canonical).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

impl Requirement {
    pub fn equals(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), test: Test::In(vec![value.to_owned()]) }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.test.admits(labels.get(&self.key).map(String::as_str))
    }
}

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// What an absent label selector and an empty node selector term mean.
    pub fn nothing() -> Self {
        Self(vec![Requirement { key: String::new(), test: Test::In(Vec::new()) }])
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// Whether every requirement on `key` admits `value`.
    pub fn admits(&self, key: &str, value: Option<&str>) -> bool {
        self.0.iter().all(|requirement| requirement.key != key || requirement.test.admits(value))
    }
}

/// Selectors of which one must hold. A node selector is repeated in each term; no constraint is one empty term.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeTerms(pub Vec<Selector>);

impl Default for NodeTerms {
    fn default() -> Self {
        Self(vec![Selector::default()])
    }
}

impl NodeTerms {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().any(|term| term.matches(labels))
    }

    /// Whether every term asks for a node that no pool manages.
    pub fn shuns_pools(&self) -> bool {
        let shuns = |wanted: &Requirement| wanted.key == keys::NODE_POOL && wanted.test == Test::DoesNotExist;
        self.0.iter().all(|term| term.0.iter().any(shuns))
    }

    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().flat_map(|term| &term.0)
    }
}

/// A value of `key` that all the selectors admit. `Some(None)` is the label's absence.
pub(crate) fn agreed_value(key: &str, selectors: &[&Selector]) -> Option<Option<String>> {
    let requirements = || selectors.iter().flat_map(|selector| &selector.0).filter(|one| one.key == key);
    let (mut named, mut excluded, mut bounds) = (Vec::new(), 0, vec![0]);
    for requirement in requirements() {
        match &requirement.test {
            Test::In(values) => named.extend(values),
            Test::NotIn(values) => excluded += values.len() as i64,
            Test::AtLeast(bound) | Test::AtMost(bound) => bounds.push(*bound),
            Test::Exists | Test::DoesNotExist => {}
        }
    }
    named.sort_unstable();
    bounds.sort_unstable();
    let numbers = bounds.iter().flat_map(|bound| (0..=excluded).map(|step| bound.saturating_add(step).to_string()));
    let mut values = [None].into_iter().chain(named.into_iter().cloned().chain(numbers).map(Some));
    values.find(|value| requirements().all(|requirement| requirement.test.admits(value.as_deref())))
}
