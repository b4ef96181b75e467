//! The answer to CloudFormation: a PUT to the URL that it signed.

use std::time::Duration;

use aws_smithy_http_client::{
    Connector,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::{http::HttpConnector, orchestrator::HttpRequest};
use millrace_engine::{Error, Result};

const ATTEMPTS: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn put(url: &str, body: &str) -> Result<()> {
    let connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::AwsLc)).build();
    let mut why = String::new();
    for attempt in 0..ATTEMPTS {
        tokio::time::sleep(Duration::from_millis(500) * attempt).await;
        // No content type: the URL is signed without one.
        let request = http::Request::put(url).body(body.into()).ok();
        let request = (request.and_then(|request| HttpRequest::try_from(request).ok()))
            .ok_or_else(|| Error::usage("the event's ResponseURL is no URL"))?;
        why = match tokio::time::timeout(TIMEOUT, connector.call(request)).await {
            Ok(Ok(response)) if response.status().is_success() => return Ok(()),
            Ok(Ok(response)) => format!("status {}", response.status()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".into(),
        };
    }
    Err(Error::failed(format!("cannot answer CloudFormation: {why}. In a VPC, that takes a route to S3")))
}
