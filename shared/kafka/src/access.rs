//! From `--brokers`, `--auth` and `--secret` to a cluster's addresses and sign-in properties.

use std::str::FromStr;

use aws_config::SdkConfig;
use millrace_engine::{Error, Result};

use crate::{Cluster, aws::Arn, msk, secret};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    None,
    Tls,
    Iam,
    Scram,
    Plain,
}

impl Auth {
    const ALL: [Auth; 5] = [Auth::None, Auth::Tls, Auth::Iam, Auth::Scram, Auth::Plain];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Auth::None => "none",
            Auth::Tls => "tls",
            Auth::Iam => "iam",
            Auth::Scram => "scram",
            Auth::Plain => "plain",
        }
    }

    fn properties(self) -> Vec<(&'static str, String)> {
        let sasl = |mechanism: &str| {
            vec![("security.protocol", "sasl_ssl".into()), ("sasl.mechanisms", mechanism.into())]
        };
        match self {
            Auth::None => Vec::new(),
            Auth::Tls => vec![("security.protocol", "ssl".into())],
            Auth::Iam => sasl("OAUTHBEARER"),
            Auth::Scram => sasl("SCRAM-SHA-512"),
            Auth::Plain => sasl("PLAIN"),
        }
    }
}

impl FromStr for Auth {
    type Err = String;

    fn from_str(text: &str) -> Result<Auth, String> {
        let found = Auth::ALL.into_iter().find(|auth| auth.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("{text:?} is not none, tls, iam, scram or plain"))
    }
}

/// What the user said of a cluster. May hold secrets, so it is not `Debug`.
#[derive(Clone, PartialEq)]
pub struct Access {
    /// `host:port,…`, or an MSK cluster's ARN.
    pub brokers: String,
    pub auth: Option<Auth>,
    pub secret: Option<String>,
    pub ca_secret: Option<String>,
    /// librdkafka's. They beat what the others imply.
    pub properties: Vec<(String, String)>,
}

impl Access {
    /// Asks MSK and Secrets Manager, where the settings name them.
    pub async fn resolve(&self, aws: &SdkConfig) -> Result<Cluster> {
        self.check()?;
        let arn = Arn::parse(&self.brokers, "kafka");
        let find = async {
            match &arn {
                Some(arn) => msk::brokers(aws, arn, self.auth).await,
                None => Ok((self.brokers.clone(), self.auth.unwrap_or(Auth::None))),
            }
        };
        let ((brokers, auth), credentials, authority) = futures::try_join!(
            find,
            secret::credentials(aws, self.secret.as_deref(), self.auth == Some(Auth::Tls)),
            secret::authority(aws, self.ca_secret.as_deref()),
        )?;
        let implied = auth.properties().into_iter().chain(credentials).chain(authority);
        let properties = implied.map(|(name, value)| (name.to_owned(), value)).chain(self.properties.clone());
        let mut cluster = Cluster::new(&brokers, properties.collect())?;
        if auth == Auth::Iam {
            let region = arn.map(|arn| arn.region).or_else(|| msk::region_of(&brokers));
            let region = region.or(aws.region().map(AsRef::as_ref));
            cluster.iam_region =
                Some(region.ok_or_else(|| Error::usage("--auth iam needs AWS_REGION"))?.into());
        }
        Ok(cluster)
    }

    fn check(&self) -> Result<()> {
        let has = |property: &str| self.properties.iter().any(|(name, _)| name == property);
        let has_password = self.secret.is_some() || has("sasl.username") && has("sasl.password");
        let is_msk =
            Arn::parse(&self.brokers, "kafka").is_some_and(|arn| arn.resource.starts_with("cluster/"));
        let refusal = match self.auth {
            _ if self.brokers.starts_with("arn:") && !is_msk => {
                "--brokers takes host:port,… or an MSK cluster's ARN: arn:aws:kafka:REGION:ACCOUNT:cluster/NAME/ID"
            }
            None | Some(Auth::None | Auth::Iam) if self.secret.is_some() => {
                "--secret needs --auth scram, plain or, for a client certificate, tls"
            }
            None | Some(Auth::None) if self.ca_secret.is_some() && !has("security.protocol") => {
                "--ca-secret needs --auth tls, scram, plain or iam"
            }
            Some(Auth::Scram | Auth::Plain) if !has_password => {
                "this --auth needs --secret, or MILLRACE_KAFKA_SASL_USERNAME and MILLRACE_KAFKA_SASL_PASSWORD"
            }
            _ => return Ok(()),
        };
        Err(Error::usage(refusal))
    }
}
