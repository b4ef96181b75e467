//! What the calls to MSK and Secrets Manager share.

use std::time::Duration;

use aws_config::{Region, SdkConfig, timeout::TimeoutConfig};
use aws_sdk_kafka::error::{ProvideErrorMetadata, SdkError};
use millrace_engine::Error;

/// In a VPC with no route to the service, a call would otherwise hang.
const TIMEOUT: Duration = Duration::from_secs(8);

pub struct Arn<'a> {
    pub text: &'a str,
    pub region: &'a str,
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str, service: &str) -> Option<Arn<'a>> {
        match text.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", _, found, region, _, resource] if found == service && is_region(region) => {
                Some(Arn { text, region, resource })
            }
            _ => None,
        }
    }

    /// For a client in the resource's own region.
    pub fn config(&self, aws: &SdkConfig) -> SdkConfig {
        let timeouts = aws.timeout_config().map_or_else(TimeoutConfig::builder, TimeoutConfig::to_builder);
        let timeouts = timeouts.operation_timeout(TIMEOUT).build();
        aws.to_builder().region(Region::new(self.region.to_owned())).timeout_config(timeouts).build()
    }
}

pub fn is_region(text: &str) -> bool {
    text.contains('-') && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// `action` completes "cannot …". The reply's body stays out of the message: it may be a secret.
pub fn failure<E, R>(error: &SdkError<E, R>, action: &str, permission: &str) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    R: std::fmt::Debug,
{
    Error::failed(match (error, error.code()) {
        (SdkError::ServiceError(_), Some(code)) => {
            let message = error.message().unwrap_or("refused").trim_end_matches('.');
            format!("cannot {action}: {code}: {message}. Check the ARN, and that the role has {permission}")
        }
        (SdkError::DispatchFailure(_) | SdkError::TimeoutError(_), _) => {
            let why = root_cause(error);
            format!(
                "cannot {action}: {why}. Check the AWS credentials and, in a VPC, the route to the service"
            )
        }
        _ => format!("cannot {action}: {error}. Check the ARN, and that the role has {permission}"),
    })
}

pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
