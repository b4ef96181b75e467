//! CloudFormation's custom resource: a job makes itself ready while its stack is deployed.
//!
//! So fan's topics exist before its mapping does, and wrong settings fail the deployment with their
//! message. Deleting the resource does nothing.

mod reply;
mod wiring;

use std::time::Duration;

use millrace_config::Settings;
use millrace_engine::{Error, Job, Location, Result, fan::Announcer};
use millrace_host::Machine;
use serde::Deserialize;
use serde_json::{Value, json};

use wiring::Wiring;

/// Within the shortest timeout of a function, so that the reply still goes out.
const PATIENCE: Duration = Duration::from_secs(40);
/// A whole reply may have 4,096 bytes.
const MAX_REASON: usize = 1500;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Request {
    request_type: String,
    /// Signed, so it stays out of the log.
    #[serde(rename = "ResponseURL")]
    response_url: String,
    stack_id: String,
    request_id: String,
    logical_resource_id: String,
    #[serde(default)]
    resource_properties: Wiring,
}

impl Request {
    pub fn parse(event: &Value) -> Option<Request> {
        event.get("ResponseURL").and_then(|_| Request::deserialize(event).ok())
    }

    pub async fn answer(&self, machine: &Machine, settings: Result<Settings>) -> Result<Value> {
        let outcome = match self.request_type.as_str() {
            "Delete" => Ok(()),
            _ => tokio::time::timeout(PATIENCE, self.prepare(machine, settings)).await.unwrap_or_else(|_| {
                Err(Error::failed(
                    "Kafka or S3 does not answer: check the subnets' routes and security group",
                ))
            }),
        };
        let mut body = json!({
            "Status": "SUCCESS",
            "PhysicalResourceId": self.logical_resource_id,
            "StackId": self.stack_id,
            "RequestId": self.request_id,
            "LogicalResourceId": self.logical_resource_id,
        });
        if let Err(error) = outcome {
            tracing::error!(kind = error.kind.name(), "{error}");
            body["Status"] = "FAILED".into();
            body["Reason"] = error.message[..error.message.floor_char_boundary(MAX_REASON)].into();
        }
        reply::put(&self.response_url, &body.to_string()).await.map(|()| body)
    }

    async fn prepare(&self, machine: &Machine, settings: Result<Settings>) -> Result<()> {
        let settings = settings?;
        let job = settings.job()?;
        self.resource_properties.check()?;
        let context = machine.context(&settings).await?;
        match job {
            Job::Fan(options) => {
                let source = options.target.state.as_ref().or(options.source.as_ref());
                let Location { bucket, .. } =
                    source.ok_or_else(|| Error::usage("fan needs MILLRACE_STATE to prepare its topics"))?;
                Announcer::open(&context, &options.target, bucket).await.map(drop)
            }
            Job::Roll(_) => context.log()?.topic_names().await.map(drop),
            _ => Ok(()),
        }
    }
}
