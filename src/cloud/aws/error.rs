//! AWS's errors, classed by what to do next.

use std::{error::Error, iter};

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use crate::cloud::CloudError;

/// Our code for a call that got no answer that says what became of it.
const NO_REPLY: &str = "NoReply";
const LONGEST_MESSAGE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    NoCapacity,
    SubnetFull,
    /// EC2 counts these for groups of families, so another family may still launch.
    FamilyQuota,
    AccountQuota,
    SpotRoleMissing,
    Permission,
    Throttled,
    /// The call may or may not have taken effect.
    OutcomeUnknown,
    /// Deleted, or too new to be seen.
    TemplateMissing,
    /// Deleted, or too new to be seen.
    ProfileMissing,
    TokenMismatch,
    /// Also every code that is not known here.
    BadConfiguration,
}

impl ErrorClass {
    pub fn of(error: &CloudError) -> Self {
        match error.code.as_str() {
            "InsufficientInstanceCapacity"
            | "InsufficientHostCapacity"
            | "InsufficientCapacity"
            | "InsufficientReservedInstanceCapacity"
            | "InsufficientVolumeCapacity"
            | "ReservationCapacityExceeded"
            | "SpotMaxPriceTooLow"
            | "UnfulfillableCapacity"
            | "Unsupported" => Self::NoCapacity,
            "InsufficientFreeAddressesInSubnet" | "InsufficientCidrBlocks" => Self::SubnetFull,
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => Self::FamilyQuota,
            "MaxFleetCountExceeded"
            | "VolumeLimitExceeded"
            | "MaxIOPSLimitExceeded"
            | "NetworkInterfaceLimitExceeded" => Self::AccountQuota,
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => Self::SpotRoleMissing,
            "UnauthorizedOperation"
            | "AuthFailure"
            | "AccessDenied"
            | "AccessDeniedException"
            | "PendingVerification"
            | "Blocked"
            | "OptInRequired"
            | "ExpiredToken"
            | "RequestExpired" => Self::Permission,
            "RequestLimitExceeded"
            | "Throttling"
            | "ThrottlingException"
            | "RequestThrottled"
            | "TooManyRequestsException" => Self::Throttled,
            NO_REPLY
            | CloudError::OMITTED
            | "InternalError"
            | "InternalFailure"
            | "ServerInternal"
            | "ServiceUnavailable"
            | "Unavailable" => Self::OutcomeUnknown,
            "InvalidLaunchTemplateName.NotFoundException" | "InvalidLaunchTemplateId.NotFound" => Self::TemplateMissing,
            "InvalidParameterValue" if names_instance_profile(&error.message) => Self::ProfileMissing,
            "IdempotentParameterMismatch" => Self::TokenMismatch,
            _ => Self::BadConfiguration,
        }
    }

    /// Whether the same call may well succeed in a moment.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::OutcomeUnknown)
    }
}

fn names_instance_profile(message: &str) -> bool {
    message.to_ascii_lowercase().replace(' ', "").contains("instanceprofile")
}

/// An error whose message is one line of bounded length, fit for a condition or an event.
pub fn failure(action: &'static str, code: &str, message: &str) -> CloudError {
    let readable = message.split("Encoded authorization failure message").next().unwrap_or(message).trim();
    let message = readable.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_MESSAGE).collect();
    CloudError { action, code: code.to_owned(), message }
}

/// A reply that lacks what the API promises.
pub fn incomplete(action: &'static str, missing: &str) -> CloudError {
    failure(action, NO_REPLY, &format!("the reply has no {missing}"))
}

/// Success, if the error has one of these codes.
pub fn allow<T>(result: Result<T, CloudError>, codes: &[&str]) -> Result<(), CloudError> {
    match result {
        Err(error) if !codes.contains(&error.code.as_str()) => Err(error),
        _ => Ok(()),
    }
}

/// `None`, if the error has this code.
pub fn unless<T>(result: Result<T, CloudError>, code: &str) -> Result<Option<T>, CloudError> {
    match result {
        Err(error) if error.code == code => Ok(None),
        other => other.map(Some),
    }
}

pub trait During<T> {
    /// Turns the SDK's error into ours.
    fn during(self, action: &'static str) -> Result<T, CloudError>;
}

impl<T, E: ProvideErrorMetadata + Error + 'static> During<T> for Result<T, SdkError<E>> {
    fn during(self, action: &'static str) -> Result<T, CloudError> {
        self.map_err(|error| {
            let Some(code) = error.code() else { return failure(action, NO_REPLY, &causes(&error)) };
            let status = error.raw_response().map(|response| response.status().as_u16());
            answered(action, code, error.message().unwrap_or_default(), status.unwrap_or_default())
        })
    }
}

/// The code decides before the status does, because EC2 reports shortages with status 500.
fn answered(action: &'static str, code: &str, message: &str, status: u16) -> CloudError {
    let error = failure(action, code, message);
    if status >= 500 && ErrorClass::of(&error) == ErrorClass::BadConfiguration {
        return failure(action, NO_REPLY, &format!("HTTP {status}, {code}: {message}"));
    }
    error
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain.map(|cause| cause.to_string()).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_are_classed_by_what_helps() {
        for (code, message, status, class) in [
            ("InsufficientInstanceCapacity", "", 500, ErrorClass::NoCapacity),
            ("InsufficientVolumeCapacity", "", 500, ErrorClass::NoCapacity),
            ("InsufficientFreeAddressesInSubnet", "", 400, ErrorClass::SubnetFull),
            ("VcpuLimitExceeded", "", 400, ErrorClass::FamilyQuota),
            ("VolumeLimitExceeded", "", 400, ErrorClass::AccountQuota),
            ("AuthFailure", "", 401, ErrorClass::Permission),
            ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "", 400, ErrorClass::SpotRoleMissing),
            ("RequestLimitExceeded", "", 503, ErrorClass::Throttled),
            ("TooManyRequestsException", "", 429, ErrorClass::Throttled),
            ("InvalidParameterValue", "Invalid IAM Instance Profile name", 400, ErrorClass::ProfileMissing),
            ("InvalidParameterValue", "Value for iamInstanceProfile.name is invalid", 400, ErrorClass::ProfileMissing),
            ("InvalidParameterValue", "Invalid volume size", 400, ErrorClass::BadConfiguration),
            ("IdempotentParameterMismatch", "", 400, ErrorClass::TokenMismatch),
            ("NeverSeenBefore", "", 400, ErrorClass::BadConfiguration),
            ("NeverSeenBefore", "", 502, ErrorClass::OutcomeUnknown),
        ] {
            assert_eq!(ErrorClass::of(&answered("CreateFleet", code, message, status)), class, "{code} {status}");
        }
    }

    #[test]
    fn messages_become_one_short_line() {
        let message = "Not\nauthorized. Encoded authorization failure message: 4kXq";
        assert_eq!(failure("CreateFleet", "UnauthorizedOperation", message).message, "Not authorized.");
        assert_eq!(failure("CreateFleet", "X", &"é".repeat(900)).message.chars().count(), LONGEST_MESSAGE);
    }
}
