//! Why a step has to be tried again.

use crate::{cloud::CloudError, cluster::ApiError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
    #[error(transparent)]
    Panic(#[from] tokio::task::JoinError),
}

impl Error {
    /// What this error has in common with those that other objects meet for the same reason.
    pub fn cause(&self) -> String {
        match self {
            Self::Api(error) => cause_of(error),
            Self::Cloud(error) => error.code.clone(),
            Self::Panic(_) => "Panic".to_owned(),
        }
    }
}

pub fn cause_of(error: &ApiError) -> String {
    error.code().map_or_else(|| "NoAnswer".to_owned(), |code| format!("HTTP{code}"))
}
