//! Cutting a source, and staging its pieces while the next are cut.

use bytes::Bytes;
use futures::{
    FutureExt, SinkExt, Stream, StreamExt,
    channel::{mpsc, oneshot},
    stream,
};
use millrace_codec::{
    Codec, Compression, Cut as Event, CutAt, Cutter, Position, Reading,
    compress::{Chunk, Joiner},
};

use super::{
    source::Input,
    state::{Mark, Progress},
};
use crate::{
    Context, Error, Location, Result,
    commit::{Staged, stage},
    fan::Unreadable,
    store::MAX_KEY_LENGTH,
};

const PIECES_AT_ONCE: usize = 4;

pub struct Piece {
    pub location: Location,
    /// None if it exists already.
    pub staged: Option<Staged>,
    pub records: u64,
    pub after: Mark,
    pub reading: Reading,
}

/// A piece whose text is on its way.
struct Begun {
    number: u64,
    codec: Codec,
    reading: Reading,
    text: mpsc::Receiver<Bytes>,
    /// Never comes if the source fails, or the run stops, inside the piece.
    end: oneshot::Receiver<(Position, u64)>,
}

/// Why the pieces ended.
pub enum Ending {
    SourceEnd,
    Stopped,
}

/// The pieces after `progress`, in order, and the work that feeds them. Both have to be polled.
pub fn make<'a>(
    context: &'a Context,
    input: &'a Input,
    progress: &'a Progress,
) -> (impl Stream<Item = Result<Option<Piece>>> + 'a, impl Future<Output = Result<Ending, Unreadable>> + 'a) {
    let (begin, begun) = mpsc::channel(0);
    let pieces = begun.map(move |begun| finish(context, progress, begun)).buffered(PIECES_AT_ONCE);
    (pieces, cut(context, input, progress, begin))
}

async fn cut(
    context: &Context,
    input: &Input,
    Progress { settings, mark, .. }: &Progress,
    mut begin: mpsc::Sender<Begun>,
) -> Result<Ending, Unreadable> {
    let limits = CutAt { lines: settings.lines, size: settings.size };
    let mut cutter =
        Box::new(Cutter::new(input.full_name(), &settings.reading, limits, mark.position.as_ref())?);
    let mut chunks = input.open(context, cutter.start_offset()).await?;
    let (mut number, mut open) = (mark.pieces, None);
    loop {
        let event;
        (event, cutter) = context.compute(move || (cutter.step(), cutter)).await;
        match event? {
            Event::End => return Ok(Ending::SourceEnd),
            Event::NeedInput => match chunks.next(context).await? {
                Some(chunk) => cutter.push(chunk),
                None => cutter.finish(),
            },
            Event::Bytes(bytes) if bytes.is_empty() => {}
            Event::Bytes(bytes) => {
                let (text, _) = match &mut open {
                    Some(open) => open,
                    // One piece at least, or a run that is short of time would never get anywhere.
                    None if number > mark.pieces && context.should_stop() => return Ok(Ending::Stopped),
                    None => {
                        number += 1;
                        let ((send_text, text), (send_end, end)) = (mpsc::channel(1), oneshot::channel());
                        let codec = settings.codec.unwrap_or(cutter.codec());
                        let _ =
                            begin.send(Begun { number, codec, reading: cutter.reading(), text, end }).await;
                        open.insert((send_text, send_end))
                    }
                };
                // A piece that exists already, or has failed, does not listen.
                let _ = text.send(bytes).await;
            }
            Event::PieceEnd { position, records } => {
                if let Some((_, end)) = open.take() {
                    let _ = end.send((position, records));
                }
            }
        }
    }
}

/// None if the piece was left half made.
async fn finish(context: &Context, progress: &Progress, begun: Begun) -> Result<Option<Piece>> {
    let Begun { number, codec, reading, text, end } = begun;
    let location = progress.names.piece(number, codec);
    if location.key.len() > MAX_KEY_LENGTH {
        return Err(Error::usage(format!("{location} is longer than a key can be: give a shorter --to")));
    }
    let end = end.shared();
    let mut staged = None;
    if progress.keep_existing && context.store.head(&location, None).await?.is_some() {
        drop(text);
    } else {
        // Failing the content makes `stage` abort its upload.
        let whole = end.clone().map(|end| end.map(|_| Bytes::new()).map_err(|_| Error::failed("cut short")));
        match stage(
            context,
            location.clone(),
            compress(context, codec, text).map(Ok).chain(stream::once(whole)),
        )
        .await
        {
            Err(_) if matches!(end.peek(), Some(Err(_))) => {}
            outcome => staged = Some(outcome?),
        }
    }
    let Ok((position, records)) = end.await else { return Ok(None) };
    Ok(Some(Piece {
        location,
        staged,
        records,
        after: Mark { pieces: number, position: Some(position) },
        reading,
    }))
}

fn compress(context: &Context, codec: Codec, text: impl Stream<Item = Bytes>) -> impl Stream<Item = Bytes> {
    let compression = Compression::from(codec);
    let chunks = text.map(move |text| match codec {
        Codec::None => std::future::ready(compression.compress(text)).left_future(),
        _ => context.compute(move || compression.compress(text)).right_future(),
    });
    let chunks = chunks.buffered(context.host.cores() + 1).map(Some).chain(stream::iter([None]));
    let mut joiner = Joiner::new(codec);
    stream::iter([Bytes::from_static(joiner.header())]).chain(chunks.map(move |chunk| match chunk {
        Some(Chunk { bytes, checksum }) => {
            joiner.add(checksum);
            bytes
        }
        None => joiner.trailer().into(),
    }))
}
