//! S3 notifications: direct, or wrapped by SQS, SNS or EventBridge.

use millrace_engine::{Context, Location, Result, fan::Notice};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// SQS around SNS around the notification is the deepest that AWS makes.
const MAX_WRAPPING: u32 = 3;

pub struct Batch {
    pub messages: Vec<Message>,
    /// Whether the reply has to say which messages failed.
    pub from_queue: bool,
}

/// What is acknowledged or retried as one.
pub struct Message {
    /// SQS's, or empty.
    pub id: String,
    /// None if the message is no notification.
    created: Option<Vec<Created>>,
}

struct Created {
    /// Its key is read as S3's own notifications encode it.
    notice: Notice,
    /// Other keys that the event may mean: EventBridge does not say how it encodes them.
    rivals: Vec<String>,
}

impl Batch {
    pub(crate) fn parse(event: &Value) -> Option<Batch> {
        let records = event["Records"].as_array().filter(|records| !records.is_empty());
        if let Some(records) =
            records.filter(|records| records.iter().all(|record| record["messageId"].is_string()))
        {
            let message = |record: &Value| Message {
                id: record["messageId"].as_str().unwrap_or_default().to_owned(),
                created: unwrap(&record["body"], MAX_WRAPPING),
            };
            return Some(Batch { messages: records.iter().map(message).collect(), from_queue: true });
        }
        let created = Some(find_created(event, MAX_WRAPPING)?);
        Some(Batch { messages: vec![Message { id: String::new(), created }], from_queue: false })
    }
}

impl Message {
    /// The objects that the message says were created. Test events and deletes name none.
    pub async fn objects(&self, context: &Context) -> Result<Vec<Notice>> {
        let Some(created) = &self.created else {
            return Err(millrace_engine::Error::failed(format!("message {} is no S3 notification", self.id)));
        };
        let mut objects = Vec::new();
        for Created { notice, rivals } in created {
            let found_before = objects.len();
            for key in rivals.iter().chain(rivals.first().map(|_| &notice.location.key)) {
                let location = Location::new(&notice.location.bucket, key);
                let found = context.store.head(&location, notice.version.as_deref()).await?;
                if found.is_some_and(|found| notice.etag.as_ref().is_none_or(|etag| *etag == found.etag)) {
                    objects.push(Notice { location, ..notice.clone() });
                }
            }
            if objects.len() == found_before {
                objects.push(notice.clone());
            }
        }
        Ok(objects)
    }
}

fn unwrap(text: &Value, depth: u32) -> Option<Vec<Created>> {
    find_created(&serde_json::from_str(text.as_str()?).ok()?, depth.checked_sub(1)?)
}

fn find_created(event: &Value, depth: u32) -> Option<Vec<Created>> {
    if event["Event"] == "s3:TestEvent" {
        return Some(Vec::new());
    }
    if event["Message"].is_string() {
        return unwrap(&event["Message"], depth);
    }
    if let Some(kind) = event["detail-type"].as_str().filter(|_| event["detail"]["bucket"].is_object()) {
        return if kind == "Object Created" {
            Some(vec![from_event_bridge(&event["detail"])?])
        } else {
            Some(Vec::new())
        };
    }
    let mut created = Vec::new();
    for record in event["Records"].as_array()? {
        if record["Sns"].is_object() {
            created.extend(unwrap(&record["Sns"]["Message"], depth)?);
        } else if !record["s3"].is_object() {
            return None;
        } else if record["eventName"].as_str().is_none_or(is_creation) {
            created.push(Created { notice: notice(&record["s3"], "eTag", "versionId")?, rivals: Vec::new() });
        }
    }
    Some(created)
}

/// MinIO puts `s3:` first, and counts a change of tags or retention as a creation.
fn is_creation(name: &str) -> bool {
    let how = name.trim_start_matches("s3:").strip_prefix("ObjectCreated:");
    how.is_some_and(|how| !["Tagging", "Retention", "LegalHold"].iter().any(|change| how.ends_with(change)))
}

fn from_event_bridge(detail: &Value) -> Option<Created> {
    let notice = notice(detail, "etag", "version-id")?;
    let raw = detail["object"]["key"].as_str()?;
    let mut rivals = vec![raw.to_owned(), percent_decode_str(raw).decode_utf8_lossy().into_owned()];
    rivals.dedup();
    rivals.retain(|rival| *rival != notice.location.key);
    Some(Created { notice, rivals })
}

fn notice(event: &Value, etag: &str, version: &str) -> Option<Notice> {
    let object = &event["object"];
    let text =
        |name: &str| object[name].as_str().map(|text| text.trim_matches('"')).filter(|text| !text.is_empty());
    Some(Notice {
        location: Location::new(
            event["bucket"]["name"].as_str()?,
            millrace_s3::form_decode(object["key"].as_str()?),
        ),
        etag: text(etag).map(str::to_owned),
        version: text(version).filter(|version| *version != "null").map(str::to_owned),
        size: object["size"].as_u64(),
    })
}

#[cfg(test)]
mod tests {
    use std::slice::from_ref;

    use serde_json::json;

    use super::*;

    const KEY: &str = "day=1/a b+c é%20.log";

    fn s3(name: &str, key: &str) -> Value {
        let object = json!({"key": key, "eTag": "e", "size": 1, "new": true});
        json!({"Records": [{"eventName": name, "s3": {"bucket": {"name": "b"}, "object": object}}]})
    }

    fn sqs(bodies: &[Value]) -> Value {
        let record =
            |(id, body): (usize, &Value)| json!({"messageId": id.to_string(), "body": body.to_string()});
        json!({"Records": bodies.iter().enumerate().map(record).collect::<Vec<_>>()})
    }

    fn keys(event: &Value) -> Vec<Option<Vec<String>>> {
        let key = |created: Created| created.notice.location.key;
        let messages = Batch::parse(event).unwrap().messages.into_iter();
        messages.map(|message| Some(message.created?.into_iter().map(key).collect())).collect()
    }

    #[test]
    fn each_sender_and_wrapping_gives_the_same_key() {
        let aws = s3("ObjectCreated:Put", "day%3D1/a+b%2Bc+%C3%A9%2520.log");
        let minio = s3("s3:ObjectCreated:CompleteMultipartUpload", "day%3D1%2Fa+b%2Bc+%C3%A9%2520.log");
        let localstack = s3("ObjectCreated:Put", "day%3D1/a%20b%2Bc%20%C3%A9%2520.log");
        let sns = json!({"Type": "Notification", "Message": aws.to_string()});
        let detail =
            json!({"bucket": {"name": "b"}, "object": {"key": "day%3D1/a%20b%2Bc%20%C3%A9%2520.log"}});
        let bridge = json!({"detail-type": "Object Created", "detail": detail});
        let wrapped =
            [json!({"Records": [{"Sns": sns}]}), sqs(&[sns]), sqs(from_ref(&aws)), sqs(from_ref(&bridge))];
        for event in [aws, minio, localstack, bridge].iter().chain(&wrapped) {
            assert_eq!(keys(event), [Some(vec![KEY.to_owned()])], "{event}");
        }
    }

    #[test]
    fn tests_and_deletes_name_nothing_and_a_stranger_fails_alone() {
        let deleted = json!({"detail-type": "Object Deleted", "detail": {"bucket": {"name": "b"}}});
        let tagged = s3("s3:ObjectCreated:PutTagging", "k");
        let batch = sqs(&[
            json!({"Event": "s3:TestEvent"}),
            s3("ObjectRemoved:Delete", "k"),
            deleted,
            tagged,
            json!("?"),
        ]);
        assert_eq!(keys(&batch), [Some(vec![]), Some(vec![]), Some(vec![]), Some(vec![]), None]);
    }
}
