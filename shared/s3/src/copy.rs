//! Copying an object inside S3, at any size, without overwriting anything.

use aws_sdk_s3::{
    Client,
    types::{CompletedMultipartUpload, CompletedPart},
};
use futures::{StreamExt, TryStreamExt, stream};
use millrace_engine::{
    Location,
    store::{ObjectInfo, ReadError},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{errors::Failure, store::quoted};

/// One request could copy 5 GB, but not within a request's timeout.
const PART_SIZE: u64 = 256 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 16;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub async fn copy(client: &Client, from: &ObjectInfo, to: &Location) -> Result<(), ReadError> {
    let Location { bucket, key } = &from.location;
    let copy = Copy { client, from, to, source: format!("{bucket}/{}", utf8_percent_encode(key, ESCAPED)) };
    let copied = if from.size <= PART_SIZE { copy.at_once().await } else { copy.in_parts().await };
    copied.map_err(|failure| {
        if failure.is("NoSuchKey") {
            ReadError::Missing
        } else if failure.is_precondition() || failure.is("ConditionalRequestConflict") {
            ReadError::Changed
        } else if failure.is("InvalidObjectState") {
            ReadError::Archived
        } else {
            failure.during("copy a file to", to, "s3:GetObject on the file and s3:PutObject").into()
        }
    })
}

struct Copy<'a> {
    client: &'a Client,
    from: &'a ObjectInfo,
    to: &'a Location,
    source: String,
}

impl Copy<'_> {
    async fn at_once(&self) -> Result<(), Failure> {
        let request = self.client.copy_object().bucket(&self.to.bucket).key(&self.to.key).if_none_match("*");
        request.copy_source(&self.source).copy_source_if_match(quoted(&self.from.etag)).send().await?;
        Ok(())
    }

    async fn in_parts(&self) -> Result<(), Failure> {
        let (Copy { client, from, .. }, Location { bucket, key }) = (self, self.to);
        let head = client.head_object().bucket(&from.location.bucket).key(&from.location.key).send().await?;
        let request = (client.create_multipart_upload().bucket(bucket).key(key))
            .set_metadata(head.metadata)
            .set_cache_control(head.cache_control)
            .set_content_disposition(head.content_disposition)
            .set_content_encoding(head.content_encoding)
            .set_content_language(head.content_language)
            .set_content_type(head.content_type);
        let upload = request.send().await?.upload_id.unwrap_or_default();
        let completed = self.fill(&upload).await;
        if completed.is_err() {
            // If this fails too, the bucket's lifecycle rule takes it.
            let _ = client.abort_multipart_upload().bucket(bucket).key(key).upload_id(upload).send().await;
        }
        completed
    }

    async fn fill(&self, upload: &str) -> Result<(), Failure> {
        let (Copy { client, from, .. }, Location { bucket, key }) = (self, self.to);
        let part_size = PART_SIZE.max(from.size.div_ceil(MAX_PARTS));
        let copy_part = async |index: u64| {
            let (number, end) = (index as i32 + 1, from.size.min((index + 1) * part_size));
            let request =
                (client.upload_part_copy().bucket(bucket).key(key).upload_id(upload).part_number(number))
                    .copy_source(&self.source)
                    .copy_source_if_match(quoted(&from.etag))
                    .copy_source_range(format!("bytes={}-{}", index * part_size, end - 1));
            let etag = request.send().await?.copy_part_result.and_then(|part| part.e_tag);
            Ok::<_, Failure>(CompletedPart::builder().set_e_tag(etag).part_number(number).build())
        };
        let parts = stream::iter(0..from.size.div_ceil(part_size)).map(copy_part).buffered(PARTS_AT_ONCE);
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts.try_collect().await?)).build();
        let request = client.complete_multipart_upload().bucket(bucket).key(key).upload_id(upload);
        request.multipart_upload(parts).if_none_match("*").send().await?;
        Ok(())
    }
}
