//! What can go wrong with a request to the API server.

use std::{error::Error, iter, time::Duration};

use kube::core::Status;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the API server answered {}: {}", .0.code, .0.message.trim())]
    Refused(Box<Status>),
    /// No usable answer came, so a write may or may not have taken effect.
    #[error("the request to the API server failed: {0}")]
    Failed(String),
    #[error("the API server did not answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("this replica does not hold the lease")]
    NotLeader,
}

impl ApiError {
    /// The HTTP status, when the API server refused.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// A namespace that is being deleted takes no eviction or event, and deletes its pods itself.
    pub(crate) fn is_namespace_terminating(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Refused(status) if status.reason == "AlreadyExists")
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            // The outer layers only say "client error"; "connection refused" is at the bottom.
            error => {
                let outermost: &dyn Error = &error;
                let root = iter::successors(Some(outermost), |&cause| cause.source()).last().unwrap_or(outermost);
                Self::Failed(root.to_string())
            }
        }
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The client has no time-out of its own.
pub async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(limit, request).await.map_err(|_| ApiError::TimedOut(limit))??)
}
