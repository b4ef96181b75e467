//! Finding an MSK cluster's brokers.

use aws_config::SdkConfig;
use millrace_engine::{Error, Result};

use crate::{
    Auth,
    aws::{Arn, failure, is_region},
};

/// The listeners for `auth` or, without one, the safest that need no secret.
pub async fn brokers(aws: &SdkConfig, cluster: &Arn<'_>, auth: Option<Auth>) -> Result<(String, Auth)> {
    let client = aws_sdk_kafka::Client::new(&cluster.config(aws));
    let reply = client.get_bootstrap_brokers().cluster_arn(cluster.text).send().await.map_err(|error| {
        failure(&error, &format!("ask MSK for the brokers of {}", cluster.text), "kafka:GetBootstrapBrokers")
    })?;
    let listeners = [
        (reply.bootstrap_broker_string_sasl_iam, Auth::Iam),
        (reply.bootstrap_broker_string_tls, Auth::Tls),
        (reply.bootstrap_broker_string, Auth::None),
        (reply.bootstrap_broker_string_sasl_scram, Auth::Scram),
    ];
    let offered: Vec<_> = (listeners.into_iter())
        .filter_map(|(brokers, auth)| Some((brokers.filter(|brokers| !brokers.is_empty())?, auth)))
        .collect();
    let suits = |offer: Auth| auth.map_or(offer != Auth::Scram, |auth| auth == offer);
    if let Some(found) = offered.iter().find(|(_, offer)| suits(*offer)) {
        return Ok(found.clone());
    }
    if offered.is_empty() {
        return Err(Error::failed(format!("{} has no brokers yet: wait until it is active", cluster.text)));
    }
    let names: Vec<_> = offered.iter().map(|(_, auth)| auth.name()).collect();
    let lacking = auth.map_or("a sign-in without a secret".into(), |auth| format!("--auth {}", auth.name()));
    Err(Error::usage(format!(
        "{} has no listener for {lacking}: use --auth {}",
        cluster.text,
        names.join(" or ")
    )))
}

/// The region in a name such as `b-1.demo.c2.kafka.eu-west-1.amazonaws.com:9098`.
pub fn region_of(brokers: &str) -> Option<&str> {
    let (before, _) = brokers.split_once(".amazonaws.com")?;
    let mut labels = before.rsplit('.');
    let (region, service) = (labels.next()?, labels.next()?);
    (service.starts_with("kafka") && is_region(region)).then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_s_name_tells_its_region() {
        let provisioned = "b-1.demo.x1.c2.kafka.eu-west-1.amazonaws.com:9098,b-2.demo";
        assert_eq!(region_of(provisioned), Some("eu-west-1"));
        assert_eq!(region_of("boot-x.c1.kafka-serverless.ap-south-1.amazonaws.com:9098"), Some("ap-south-1"));
        assert_eq!(region_of("b-1.demo.c2.kafka.cn-north-1.amazonaws.com.cn:9098"), Some("cn-north-1"));
        assert_eq!(region_of("ec2-1-2-3-4.compute-1.amazonaws.com:9098"), None);
        assert_eq!(region_of("kafka.internal:9098"), None);
    }
}
