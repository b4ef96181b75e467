//! Showing the first records, without Kafka and without a claim.

use futures::{TryStreamExt, stream::LocalBoxStream};
use millrace_codec::{MAX_RECORD_SIZE, Record};
use serde_json::{Map, Value, json};

use super::{
    Options,
    object::add_source_headers,
    pieces::{Pieces, Unreadable},
    pointer::Pointer,
};
use crate::{Context, Result, SetAside, store::ObjectInfo};

const RECORDS_SHOWN: u64 = 10;
const BYTES_SHOWN: usize = 4096;

pub async fn preview(
    context: &Context,
    options: &Options,
    mut objects: LocalBoxStream<'_, Result<ObjectInfo>>,
) -> Result<()> {
    let mut left = RECORDS_SHOWN;
    while left > 0
        && let Some(object) = objects.try_next().await?
    {
        let source = object.location.to_string();
        context.tally(|report| report.objects += 1);
        match show(context, options, object, &mut left).await {
            Ok(()) => {}
            Err(Unreadable::Surroundings(error)) => return Err(error),
            Err(Unreadable::Data(reason)) => {
                left -= 1;
                set_aside(context, SetAside { source, record: None, reason });
            }
        }
    }
    Ok(())
}

async fn show(
    context: &Context,
    options: &Options,
    object: ObjectInfo,
    left: &mut u64,
) -> Result<(), Unreadable> {
    let handling = &options.target.handling;
    let url = object.location.to_string();
    let (bucket, path) = (object.location.bucket, object.location.key);
    let pointer = Pointer { bucket, path, etag: Some(object.etag), ..Pointer::default() };
    let limit = handling.max_record_size.map_or(MAX_RECORD_SIZE, |size| size as usize);
    let mut pieces = Pieces::open(context, &pointer, &handling.reading, limit, None, None).await?;
    let last = *left;
    while *left > 0
        && let Some(mut piece) = pieces.next().await?
    {
        *left = last.saturating_sub(piece.position.records());
        piece.batch.entries.retain(|entry| entry.number <= last);
        if handling.source_headers == Some(true) {
            add_source_headers(&mut piece.batch, &url);
        }
        context.tally(|report| {
            report.records += piece.batch.len() as u64;
            report.bytes += piece.batch.value_bytes();
            piece.batch.iter().for_each(|record| report.list("preview", describe(record)));
        });
        for reject in piece.rejects.into_iter().filter(|reject| reject.record <= last) {
            set_aside(
                context,
                SetAside { source: url.clone(), record: Some(reject.record), reason: reject.reason },
            );
        }
    }
    Ok(())
}

fn describe(record: Record) -> Value {
    let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(BYTES_SHOWN)]).into_owned();
    let mut shown = Map::new();
    shown.extend(record.key().map(|key| ("key".to_owned(), text(key).into())));
    shown.insert("value".to_owned(), json!(record.value().map(text)));
    if record.headers().len() > 0 {
        let headers = record.headers().map(|(name, value)| (text(name), json!(value.map(text))));
        shown.insert("headers".to_owned(), headers.collect());
    }
    shown.into()
}

fn set_aside(context: &Context, entry: SetAside) {
    context.tally(|report| {
        report.dead_letters += 1;
        report.note_set_aside(entry);
    });
}
