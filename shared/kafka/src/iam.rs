//! MSK's IAM sign-in. The token is a signed URL, which the broker has AWS check.
//!
//! librdkafka asks for tokens only while it is polled, and a transaction call does not poll. So each
//! client is handed the current token when it is made, and each new one as it is signed.

use std::{
    sync::{Arc, Mutex, Weak},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_config::SdkConfig;
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use millrace_engine::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::task::JoinHandle;

use crate::{
    aws::root_cause,
    client::{Client, lock},
};

const LIFETIME: Duration = Duration::from_secs(900);
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(8);
/// Timers stand still while a machine sleeps, so the wall clock is looked at this often.
const TICK: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// As good as a password, so it is not `Debug`.
pub struct Token {
    pub value: String,
    pub expires: SystemTime,
}

impl Token {
    pub fn expires_millis(&self) -> i64 {
        self.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
    }

    /// Early, which leaves time to try again.
    fn renewal(&self) -> SystemTime {
        let now = SystemTime::now();
        now + self.expires.duration_since(now).unwrap_or_default() / 3
    }

    async fn fetch(aws: &SdkConfig, region: &str) -> Result<Token> {
        let refuse = |why: String| Error::failed(format!("--auth iam finds no AWS credentials: {why}"));
        let provider = aws.credentials_provider().ok_or_else(|| refuse("none are set up".into()))?;
        let credentials = tokio::time::timeout(CREDENTIALS_TIMEOUT, provider.provide_credentials()).await;
        let credentials = (credentials.map_err(|_| refuse("their source does not answer".into()))?)
            .map_err(|error| refuse(root_cause(&error)))?;
        let now = SystemTime::now();
        let expires = credentials.expiry().map_or(now + LIFETIME, |expiry| expiry.min(now + LIFETIME));
        if expires <= now {
            return Err(Error::failed("--auth iam cannot sign in: the AWS credentials have expired"));
        }
        let url = signed_url(credentials, region, now)
            .map_err(|error| Error::failed(format!("cannot sign in to MSK in {region}: {error}")))?;
        Ok(Token { value: URL_SAFE_NO_PAD.encode(url), expires })
    }
}

fn signed_url(
    credentials: Credentials,
    region: &str,
    now: SystemTime,
) -> Result<String, Box<dyn std::error::Error>> {
    let mut url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(LIFETIME);
    let identity = credentials.into();
    let signing = v4::SigningParams::builder().identity(&identity).region(region).name("kafka-cluster");
    let signing = signing.time(now).settings(settings).build()?.into();
    let request = SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::Bytes(&[]))?;
    let (instructions, _) = sign(request, &signing)?.into_parts();
    for (name, value) in instructions.params() {
        url += &format!("&{name}={}", utf8_percent_encode(value, ESCAPED));
    }
    Ok(url + concat!("&User-Agent=millrace%2F", env!("CARGO_PKG_VERSION")))
}

struct Holders {
    token: Token,
    clients: Vec<Weak<Client>>,
}

/// Keeps its clients supplied with a valid token, until it is dropped.
pub struct Tokens {
    holders: Arc<Mutex<Holders>>,
    renewal: JoinHandle<()>,
}

impl Tokens {
    pub async fn start(aws: &SdkConfig, region: &str) -> Result<Tokens> {
        let token = Token::fetch(aws, region).await?;
        let holders = Arc::new(Mutex::new(Holders { token, clients: Vec::new() }));
        let renewal = tokio::spawn(renew(aws.clone(), region.to_owned(), holders.clone()));
        Ok(Tokens { holders, renewal })
    }

    pub fn supply(&self, client: &Arc<Client>) -> Result<()> {
        let mut holders = lock(&self.holders);
        holders.clients.retain(|client| client.strong_count() > 0);
        holders.clients.push(Arc::downgrade(client));
        client.set_token(&holders.token)
    }
}

impl Drop for Tokens {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

async fn renew(aws: SdkConfig, region: String, holders: Arc<Mutex<Holders>>) {
    let mut due = lock(&holders).token.renewal();
    loop {
        tokio::time::sleep(TICK).await;
        if SystemTime::now() < due {
            continue;
        }
        let handed_out = Token::fetch(&aws, &region).await.and_then(|token| {
            let mut holders = lock(&holders);
            holders.token = token;
            let mut clients = holders.clients.iter().filter_map(Weak::upgrade);
            clients.try_for_each(|client| client.set_token(&holders.token))?;
            Ok(holders.token.renewal())
        });
        due = handed_out.unwrap_or_else(|error| {
            tracing::warn!("the IAM token is not renewed yet: {error}");
            SystemTime::now() + AFTER_FAILURE
        });
    }
}
