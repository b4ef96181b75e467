//! [`Store`] on the AWS SDK.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::{SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_s3::{
    Client,
    config::{
        StalledStreamProtectionConfig,
        http::HttpRequest,
        retry::{RetryPartition, TokenBucket},
    },
    primitives::DateTime,
    types::{CompletedMultipartUpload, CompletedPart, Delete, EncodingType, ObjectIdentifier},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use millrace_engine::{
    Error, Location, Result,
    store::{Body, Condition, ObjectInfo, Page, Pin, Put, ReadError, Store},
};

use crate::errors::{Failure, causes};

/// For a reply's headers. It includes sending a part, and S3 completing a large upload.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);
/// For the next bytes of a body, counted only while we wait for them.
const BODY_TIMEOUT: Duration = Duration::from_secs(20);

pub struct S3Store {
    client: Client,
    custom_endpoint: bool,
}

impl S3Store {
    pub fn new(aws: &SdkConfig) -> S3Store {
        let custom_endpoint =
            aws.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
        let attempts = aws.retry_config().map_or(0, RetryConfig::max_attempts).max(5);
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(ATTEMPT_TIMEOUT);
        let config = aws_sdk_s3::config::Builder::from(aws)
            .force_path_style(custom_endpoint)
            .retry_config(
                RetryConfig::standard()
                    .with_max_attempts(attempts)
                    .with_initial_backoff(Duration::from_millis(150)),
            )
            // The default quota ends retries once some 35 requests have failed, fewer than we send at once.
            .retry_partition(
                RetryPartition::custom("millrace").token_bucket(TokenBucket::unlimited()).build(),
            )
            .timeout_config(timeouts.build())
            // It mistakes a function with a small share of a core for a stalled transfer.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        S3Store { client: Client::from_conf(config.build()), custom_endpoint }
    }

    async fn delete_together(&self, objects: &[&ObjectInfo]) -> Result<Vec<(Location, Error)>> {
        let Some(first) = objects.first() else { return Ok(Vec::new()) };
        let bucket = &first.location.bucket;
        let pinned = |object: &ObjectInfo| {
            ObjectIdentifier::builder().key(&object.location.key).e_tag(quoted(&object.etag)).build().ok()
        };
        let targets = Delete::builder()
            .set_objects(objects.iter().copied().map(pinned).collect())
            .quiet(true)
            .build()
            .ok();
        let deleted = self.client.delete_objects().bucket(bucket).set_delete(targets).send().await;
        let deleted = deleted
            .map_err(|error| Failure::from(error).during("delete", &first.location, "s3:DeleteObject"))?;
        let failures = deleted.errors().iter().filter_map(|error| {
            let failure =
                Failure::coded(error.code().unwrap_or_default(), error.message().unwrap_or_default());
            let at = Location::new(bucket, error.key().unwrap_or_default());
            let error = failure.during("delete", &at, "s3:DeleteObject");
            (!failure.is_precondition() && !failure.is("NoSuchKey")).then_some((at, error))
        });
        Ok(failures.collect())
    }

    async fn page(
        &self,
        prefix: &Location,
        recursive: bool,
        page: Option<&str>,
        after: Option<&str>,
    ) -> Result<Page> {
        if prefix.bucket.ends_with("--x-s3") {
            return Err(Error::usage(format!(
                "cannot list {prefix}: a directory bucket lists in no order. Use a general purpose bucket"
            )));
        }
        let request = (self.client.list_objects_v2().bucket(&prefix.bucket).prefix(&prefix.key))
            .set_delimiter((!recursive).then(|| "/".to_owned()))
            .set_continuation_token(page.map(Into::into))
            .set_start_after(after.map(Into::into))
            // XML cannot carry every character that a key can.
            .encoding_type(EncodingType::Url);
        let listing = request
            .send()
            .await
            .map_err(|error| Failure::from(error).during("list", prefix, "s3:ListBucket"))?;
        let encoded = listing.encoding_type == Some(EncodingType::Url);
        let objects = listing.contents.unwrap_or_default().into_iter().map(|object| {
            let key = object.key.unwrap_or_default();
            let location = Location::new(&prefix.bucket, if encoded { form_decode(&key) } else { key });
            info(location, object.size, object.e_tag, None, object.last_modified)
        });
        let next = listing.next_continuation_token.filter(|_| listing.is_truncated != Some(false));
        if next.is_none() && listing.is_truncated == Some(true) {
            return Err(Error::failed(format!("cannot list {prefix}: the store gave a part, and no way on")));
        }
        Ok(Page { objects: objects.collect(), next })
    }
}

/// MinIO drops a completion halfway if the client dies, and that destroys the committed upload. It watches
/// for a hang-up only once it has read the whole body, and it stops reading near the end of the XML. So
/// with enough white space after that, it finishes what it has begun.
fn outlast_hang_up(request: &mut HttpRequest) {
    let padded = [request.body().bytes().unwrap_or_default(), &[b' '; 8192]].concat();
    request.headers_mut().insert("content-length", padded.len().to_string());
    *request.body_mut() = padded.into();
}

#[async_trait(?Send)]
impl Store for S3Store {
    async fn head(&self, at: &Location, version: Option<&str>) -> Result<Option<ObjectInfo>> {
        let request =
            self.client.head_object().bucket(&at.bucket).key(&at.key).set_version_id(version.map(Into::into));
        match request.send().await.map_err(Failure::from) {
            Ok(head) => Ok(Some(info(
                at.clone(),
                head.content_length,
                head.e_tag,
                head.version_id,
                head.last_modified,
            ))),
            // 405 is a delete marker.
            Err(failure) if failure.has_status(404) || failure.has_status(405) => Ok(None),

            // A HEAD's reply has no error code, and a GET's has.
            Err(failure) if failure.has_status(400) || failure.has_status(403) => {
                match self.get(at, &Pin { etag: None, version: version.map(Into::into) }, 0).await {
                    Ok(body) => Ok(Some(body.info)),
                    Err(ReadError::Missing) => Ok(None),
                    Err(error) => Err(error.at(at)),
                }
            }
            Err(failure) => Err(failure.during("look up", at, "s3:GetObject and s3:ListBucket")),
        }
    }

    async fn get(&self, at: &Location, pin: &Pin, from: u64) -> Result<Body, ReadError> {
        let request = (self.client.get_object().bucket(&at.bucket).key(&at.key))
            .set_version_id(pin.version.clone())
            .set_if_match(pin.etag.as_deref().map(quoted))
            .set_range((from > 0).then(|| format!("bytes={from}-")));
        let object = request.send().await.map_err(|error| read_error(error.into(), at, pin))?;
        let size = object.content_length.map(|rest| rest + from as i64);
        let info = info(at.clone(), size, object.e_tag, object.version_id, object.last_modified);
        if size.is_none() || (from > 0 && object.content_range.is_none()) {
            return Err(Error::failed(format!(
                "cannot read {at}: the store gave no length, or ignored the range"
            ))
            .into());
        }
        let chunks = stream::try_unfold((object.body, at.clone()), |(mut body, at)| async move {
            match tokio::time::timeout(BODY_TIMEOUT, body.try_next()).await {
                Ok(Ok(chunk)) => Ok(chunk.map(|chunk| (chunk, (body, at)))),
                Ok(Err(error)) => {
                    Err(Error::transient(format!("reading {at} broke off: {}", causes(&error))))
                }
                Err(_) => Err(Error::transient(format!("reading {at} stalled"))),
            }
        });
        Ok(Body { info, chunks: chunks.boxed_local() })
    }

    async fn list(&self, prefix: &Location, recursive: bool, page: Option<&str>) -> Result<Page> {
        self.page(prefix, recursive, page, None).await
    }

    async fn list_after(&self, prefix: &Location, recursive: bool, key: &str) -> Result<Page> {
        self.page(prefix, recursive, None, Some(key)).await
    }

    async fn copy(&self, from: &ObjectInfo, to: &Location) -> Result<(), ReadError> {
        crate::copy::copy(&self.client, from, to).await
    }

    async fn put(&self, at: &Location, body: Bytes, condition: Condition<'_>) -> Result<Put> {
        let request = self.client.put_object().bucket(&at.bucket).key(&at.key).body(body.into());
        let request = match condition {
            Condition::Always => request,
            Condition::Absent => request.if_none_match("*"),
            Condition::Matches(etag) => request.if_match(quoted(etag)),
        };
        let conditional = !matches!(condition, Condition::Always);
        let refused = |failure: &Failure| {
            failure.is_precondition() || failure.is("ConditionalRequestConflict") || failure.is("NoSuchKey")
        };
        match request.send().await.map_err(Failure::from) {
            Ok(written) => Ok(Put::Written { etag: unquoted(written.e_tag) }),
            Err(failure) if conditional && refused(&failure) => Ok(Put::Refused),
            Err(failure) => Err(failure.during("write", at, "s3:PutObject")),
        }
    }

    async fn create_upload(&self, at: &Location) -> Result<String> {
        let created = self.client.create_multipart_upload().bucket(&at.bucket).key(&at.key).send().await;
        let created = created.map_err(|error| Failure::from(error).during("write", at, "s3:PutObject"))?;
        created
            .upload_id
            .ok_or_else(|| Error::failed(format!("cannot write {at}: the store gave no upload id")))
    }

    async fn upload_part(&self, at: &Location, upload: &str, number: u32, body: Bytes) -> Result<String> {
        let request = self.client.upload_part().bucket(&at.bucket).key(&at.key).upload_id(upload);
        // The SDK's CRC32 guards the part; a SHA-256 on top would only cost time.
        let request =
            request.part_number(number as i32).body(body.into()).customize().disable_payload_signing();
        let part =
            request.send().await.map_err(|error| Failure::from(error).during("write", at, "s3:PutObject"))?;
        Ok(unquoted(part.e_tag))
    }

    async fn complete_upload(&self, at: &Location, upload: &str, parts: &[String]) -> Result<bool> {
        let part = |(etag, number): (&String, i32)| {
            CompletedPart::builder().e_tag(quoted(etag)).part_number(number).build()
        };
        let parts =
            CompletedMultipartUpload::builder().set_parts(Some(parts.iter().zip(1..).map(part).collect()));
        let request =
            self.client.complete_multipart_upload().bucket(&at.bucket).key(&at.key).upload_id(upload);
        let mut request = request.multipart_upload(parts.build()).customize();
        if self.custom_endpoint {
            request = request.mutate_request(outlast_hang_up);
        }
        match request.send().await.map_err(Failure::from) {
            Ok(_) => Ok(true),
            // A rival completion can take the parts away before the upload itself.
            Err(failure) if failure.is("NoSuchUpload") || failure.is("InvalidPart") => Ok(false),
            Err(failure) => Err(failure.during("publish", at, "s3:PutObject")),
        }
    }

    async fn abort_upload(&self, at: &Location, upload: &str) -> Result<()> {
        let request = self.client.abort_multipart_upload().bucket(&at.bucket).key(&at.key).upload_id(upload);
        match request.send().await.map_err(Failure::from) {
            Err(failure) if !failure.is("NoSuchUpload") => {
                Err(failure.during("abort the upload of", at, "s3:AbortMultipartUpload"))
            }
            _ => Ok(()),
        }
    }

    async fn delete(&self, objects: &[ObjectInfo]) -> Result<Vec<(Location, Error)>> {
        // XML cannot carry every character that a key can, and one such key would fail the whole request.
        let is_odd =
            |character: char| character.is_control() || ('\u{fffe}'..='\u{ffff}').contains(&character);
        let (odd, usual): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| object.location.key.contains(is_odd));
        let mut failures = self.delete_together(&usual).await?;
        for ObjectInfo { location: at, etag, .. } in odd {
            let request = self.client.delete_object().bucket(&at.bucket).key(&at.key).if_match(quoted(etag));
            if let Err(failure) = request.send().await.map_err(Failure::from)
                && !failure.is_precondition()
                && !failure.is("NoSuchKey")
            {
                failures.push((at.clone(), failure.during("delete", at, "s3:DeleteObject")));
            }
        }
        Ok(failures)
    }
}

fn read_error(failure: Failure, at: &Location, pin: &Pin) -> ReadError {
    /// With keys that the store could never hold.
    const MISSING: &[&str] = &[
        "NoSuchKey",
        "NoSuchVersion",
        "InvalidURI",
        "KeyTooLongError",
        "XMinioInvalidResourceName",
        "XMinioInvalidObjectName",
    ];
    let by_version = pin.version.is_some();
    let permission = if by_version { "s3:GetObjectVersion" } else { "s3:GetObject and s3:ListBucket" };
    let no_such_version = by_version && (failure.is("InvalidArgument") || failure.has_status(405));
    if failure.is("NoSuchBucket") || failure.is("InvalidBucketName") {
        ReadError::NoBucket(failure.during("read", at, permission))
    } else if MISSING.iter().any(|code| failure.is(code)) || no_such_version {
        ReadError::Missing
    } else if failure.is_precondition() || failure.has_status(416) {
        ReadError::Changed
    } else if failure.is("InvalidObjectState") {
        ReadError::Archived
    } else {
        ReadError::Other(failure.during("read", at, permission))
    }
}

fn info(
    location: Location,
    size: Option<i64>,
    etag: Option<String>,
    version: Option<String>,
    modified: Option<DateTime>,
) -> ObjectInfo {
    ObjectInfo {
        location,
        size: size.unwrap_or(0) as u64,
        etag: unquoted(etag),
        // The version "null" is whatever was written last, so it pins nothing.
        version: version.filter(|version| version != "null"),
        modified: modified.map_or(0, |time| time.secs() * 1000),
    }
}

pub(crate) fn quoted(etag: &str) -> String {
    format!("\"{etag}\"")
}

fn unquoted(etag: Option<String>) -> String {
    etag.unwrap_or_default().trim_matches('"').to_owned()
}

/// Undoes the encoding of keys in listings and in S3's notifications, where a space is `+`.
pub fn form_decode(key: &str) -> String {
    percent_encoding::percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
}
