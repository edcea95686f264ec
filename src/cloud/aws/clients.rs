//! The SDK's clients, with time-outs on every call.

use std::time::Duration;

use aws_config::{BehaviorVersion, Region, retry::RetryConfig, timeout::TimeoutConfig};

use super::error::failure;
use crate::{cloud::CloudError, token_bucket::TokenBucket};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a poll of the interruption queue.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
const ATTEMPTS: u32 = 4;

#[derive(Clone)]
pub struct Clients {
    pub region: String,
    pub ec2: aws_sdk_ec2::Client,
    /// Never retries, so that the caller sees every attempt that may have launched an instance.
    pub ec2_once: aws_sdk_ec2::Client,
    pub eks: aws_sdk_eks::Client,
    pub iam: aws_sdk_iam::Client,
    /// `None` where the Pricing API has no prices in US dollars.
    pub pricing: Option<aws_sdk_pricing::Client>,
    pub sqs: aws_sdk_sqs::Client,
    pub ssm: aws_sdk_ssm::Client,
    pub zonal_shift: aws_sdk_arczonalshift::Client,
}

impl Clients {
    /// Takes the region, credentials and endpoints from the SDK's usual sources.
    pub async fn from_environment() -> Result<Self, CloudError> {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_attempt_timeout(ATTEMPT_TIMEOUT)
            .operation_timeout(CALL_TIMEOUT)
            .build();
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .timeout_config(timeouts)
            .retry_config(RetryConfig::standard().with_max_attempts(ATTEMPTS));
        let config = Box::pin(loader.load()).await;
        let Some(region) = config.region().map(Region::to_string) else {
            return Err(failure("LoadConfiguration", "MissingRegion", "no AWS region is set; set AWS_REGION"));
        };
        let once = aws_sdk_ec2::config::Builder::from(&config).retry_config(RetryConfig::disabled());
        let pricing = pricing_region(&region).map(|region| {
            let config = aws_sdk_pricing::config::Builder::from(&config).region(Region::new(region));
            aws_sdk_pricing::Client::from_conf(config.build())
        });
        Ok(Self {
            region,
            ec2: aws_sdk_ec2::Client::new(&config),
            ec2_once: aws_sdk_ec2::Client::from_conf(once.build()),
            eks: aws_sdk_eks::Client::new(&config),
            iam: aws_sdk_iam::Client::new(&config),
            pricing,
            sqs: aws_sdk_sqs::Client::new(&config),
            ssm: aws_sdk_ssm::Client::new(&config),
            zonal_shift: aws_sdk_arczonalshift::Client::new(&config),
        })
    }
}

/// The nearest region with a Pricing endpoint. Other partitions have none, or one in another currency.
fn pricing_region(region: &str) -> Option<&'static str> {
    match region.split('-').collect::<Vec<_>>().as_slice() {
        ["cn", ..] | [_, _, _, _, ..] => None,
        ["ap", ..] => Some("ap-south-1"),
        ["eu", ..] => Some("eu-central-1"),
        _ => Some("us-east-1"),
    }
}

/// EC2's default rate for an action that changes something.
pub fn write_bucket() -> TokenBucket {
    TokenBucket::new(50, 5)
}

/// EC2's default rate for CreateTags.
pub fn tag_bucket() -> TokenBucket {
    TokenBucket::new(100, 10)
}

/// EC2's default rate for a Describe action.
pub fn read_bucket() -> TokenBucket {
    TokenBucket::new(100, 20)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_come_from_the_nearest_endpoint_of_the_public_partition() {
        assert_eq!(pricing_region("ap-northeast-1"), Some("ap-south-1"));
        assert_eq!(pricing_region("eu-west-1"), Some("eu-central-1"));
        assert_eq!(pricing_region("sa-east-1"), Some("us-east-1"));
        for region in ["us-gov-west-1", "us-isob-east-1", "eusc-de-east-1", "cn-north-1"] {
            assert_eq!(pricing_region(region), None, "{region}");
        }
    }
}
