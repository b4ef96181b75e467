//! Reading sign-in secrets. They have the fields that Lambda's Kafka mapping reads, so one serves both.

use aws_config::SdkConfig;
use millrace_engine::{Error, Result};
use serde_json::Value;

use crate::aws::{Arn, failure};

type Properties = Vec<(&'static str, String)>;

/// A user name and password, or else a client's `certificate`.
pub async fn credentials(aws: &SdkConfig, arn: Option<&str>, certificate: bool) -> Result<Properties> {
    let Some(arn) = arn else { return Ok(Vec::new()) };
    let secret = Secret::read(aws, arn, "--secret").await?;
    if !certificate {
        return Ok(vec![
            ("sasl.username", secret.field("username")?),
            ("sasl.password", secret.field("password")?),
        ]);
    }
    let mut properties =
        vec![("ssl.certificate.pem", secret.pem("certificate")?), ("ssl.key.pem", secret.pem("privateKey")?)];
    properties.extend(secret.field("privateKeyPassword").map(|password| ("ssl.key.password", password)));
    Ok(properties)
}

/// The authority that signed the brokers' certificates.
pub async fn authority(aws: &SdkConfig, arn: Option<&str>) -> Result<Properties> {
    let Some(arn) = arn else { return Ok(Vec::new()) };
    Ok(vec![("ssl.ca.pem", Secret::read(aws, arn, "--ca-secret").await?.pem("certificate")?)])
}

struct Secret<'a> {
    arn: &'a str,
    fields: Value,
}

impl<'a> Secret<'a> {
    async fn read(aws: &SdkConfig, arn: &'a str, flag: &str) -> Result<Secret<'a>> {
        // What is no ARN may be the password itself, so it is not repeated.
        let parsed = Arn::parse(arn, "secretsmanager")
            .ok_or_else(|| Error::usage(format!("{flag} takes the ARN of a secret in Secrets Manager")))?;
        let client = aws_sdk_secretsmanager::Client::new(&parsed.config(aws));
        let reply = client.get_secret_value().secret_id(arn).send().await.map_err(|error| {
            let permission = "secretsmanager:GetSecretValue, and kms:Decrypt on the secret's key";
            failure(&error, &format!("read the secret {arn}"), permission)
        })?;
        let text = reply.secret_string().unwrap_or_default().trim_start_matches('\u{feff}');
        let fields = serde_json::from_str(text).map_err(|error| {
            Error::usage(format!("the secret {arn} is not JSON, at line {}", error.line()))
        })?;
        Ok(Secret { arn, fields })
    }

    fn field(&self, name: &str) -> Result<String> {
        let text = self.fields[name].as_str().filter(|text| !text.is_empty());
        text.map(str::to_owned)
            .ok_or_else(|| Error::usage(format!("the secret {} has no text field {name:?}", self.arn)))
    }

    fn pem(&self, name: &str) -> Result<String> {
        self.field(name).map(|text| with_line_breaks(&text))
    }
}

/// The console's key/value form turns a pasted PEM's line breaks into spaces.
fn with_line_breaks(pem: &str) -> String {
    if pem.trim().contains('\n') {
        return pem.to_owned();
    }
    let part = |(index, text): (usize, &str)| match index % 2 {
        0 => text.split_whitespace().map(|line| format!("{line}\n")).collect(),
        _ => format!("-----{text}-----\n"),
    };
    pem.split("-----").enumerate().map(part).collect()
}
