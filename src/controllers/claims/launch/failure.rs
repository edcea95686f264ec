//! Why a claim has no instance.

use crate::{
    cloud::{CloudError, Refusal},
    model::{OutageKind, OutageScope},
};

pub struct Failure {
    pub kind: OutageKind,
    pub code: String,
    pub detail: String,
}

impl Failure {
    pub fn new(code: &str, detail: &str) -> Self {
        Self { kind: OutageKind::LaunchFailed, code: code.to_owned(), detail: detail.to_owned() }
    }

    pub fn for_whole_pool(&self) -> Refusal {
        Refusal { kind: self.kind, scope: OutageScope::default(), code: self.code.clone(), detail: self.detail.clone() }
    }

    pub fn message(&self) -> String {
        format!("{}: {}", self.code, self.detail)
    }

    /// The code as a condition's reason, which Karpenter's CRDs restrict to a word.
    pub fn reason(&self) -> String {
        let word: String = self.code.chars().filter(char::is_ascii_alphanumeric).take(100).collect();
        if word.starts_with(|first: char| first.is_ascii_alphabetic()) { word } else { "LaunchFailed".to_owned() }
    }
}

impl From<&CloudError> for Failure {
    fn from(error: &CloudError) -> Self {
        Self::new(&error.code, &error.message)
    }
}
