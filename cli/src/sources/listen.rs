//! `millrace listen`: lines over TCP, each answered once it has arrived.

use std::{io::Write as _, time::Duration};

use bytes::BytesMut;
use futures::{FutureExt, StreamExt, channel::mpsc, stream::FuturesUnordered};
use millrace_config::commands::sources::Listen;
use millrace_engine::{Context, Error, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    time::{sleep, timeout},
};

use super::{sink::Sink, told_to_stop};
use crate::output::printable;

const READ_BYTES: usize = 128 << 10;
/// Runs of equal replies that a client may leave unread before reading from it pauses.
const UNREAD_RUNS: usize = 4096;
const REPLIES_PER_WRITE: usize = 1024;
/// How long a connection that we end has to take its last replies.
const FAREWELL: Duration = Duration::from_secs(2);

/// A reply, and how many lines in a row get it.
type Replies = (String, usize);

pub async fn listen(context: &Context, options: &Listen, json: bool) -> Result<()> {
    Sink::feed(context, &options.output, json, async |sink| accept(context, options, sink).await).await
}

async fn accept(context: &Context, options: &Listen, sink: &Sink) -> Result<()> {
    let Listen { bind, port, max_connections, .. } = options;
    let cannot = |error| Error::failed(format!("cannot listen on {bind}, port {port}: {error}"));
    let listener = TcpListener::bind((bind.as_str(), *port)).await.map_err(cannot)?;
    let _ = writeln!(std::io::stderr(), "listening on {}", listener.local_addr().map_err(cannot)?);

    let stop = told_to_stop(context).shared();
    let mut connections = FuturesUnordered::new();
    let mut number = context.host.random() >> 1;
    loop {
        tokio::select! {
            biased;
            () = stop.clone() => break,
            Some(()) = connections.next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) if connections.len() >= *max_connections => {
                    let refusal = format!("FAILED: Too many connections (at most {max_connections})\n");
                    let _ = socket.into_std().and_then(|mut socket| socket.write_all(refusal.as_bytes()));
                }
                Ok((socket, _)) => {
                    number += 1;
                    connections.push(serve(socket, options, sink, sink.partition(number), stop.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    connections.count().await;
    Ok(())
}

/// Reading does not wait for replies to be taken: a client may send everything before it reads any.
async fn serve(
    mut socket: TcpStream,
    options: &Listen,
    sink: &Sink,
    partition: i32,
    stop: impl Future<Output = ()> + Clone,
) {
    let _ = socket.set_nodelay(true);
    let (mut from_client, to_client) = socket.split();
    let (replies, owed) = mpsc::channel(UNREAD_RUNS);
    let (ended, has_ended) = futures::channel::oneshot::channel::<()>();
    let taking = async {
        take_lines(&mut from_client, options, sink, partition, replies, stop.clone()).await;
        drop(ended);
        // Closing on unread input resets the connection, and the client could lose its last replies.
        let _ = timeout(FAREWELL, tokio::io::copy(&mut from_client, &mut tokio::io::sink())).await;
    };
    let answering = async {
        tokio::select! {
            _ = answer(to_client, owed) => {}
            () = stop.clone().then(|()| has_ended).then(|_| sleep(FAREWELL)) => {}
        }
    };
    tokio::join!(taking, answering);
}

async fn take_lines(
    client: &mut ReadHalf<'_>,
    options: &Listen,
    sink: &Sink,
    partition: i32,
    mut replies: mpsc::Sender<Replies>,
    stop: impl Future<Output = ()> + Clone,
) {
    // A client that has gone gets no replies, but what it sent is still taken.
    let mut reply = async |text: String, count| {
        tokio::select! {
            biased;
            _ = futures::SinkExt::feed(&mut replies, (text, count)) => {}
            () = stop.clone() => {}
        }
    };
    let mut buffer = BytesMut::new();
    loop {
        buffer.reserve(READ_BYTES);
        tokio::select! {
            biased;
            () = stop.clone() => return,
            read = client.read_buf(&mut buffer) => if !matches!(read, Ok(1..)) { break },
        }
        let (length, count, refusal) = admit(&buffer, options.max_line_length, sink.max_line_bytes);
        if count > 0 {
            match sink.send(partition, buffer.split_to(length).freeze()).await {
                Ok(()) if options.acknowledge => reply("OK\n".into(), count).await,
                Ok(()) => {}
                Err(error) => {
                    tracing::warn!("{error}");
                    reply(format!("FAILED: {}\n", printable(&error.message)), count).await;
                }
            }
        }
        if let Some(refusal) = refusal {
            tracing::warn!("a connection is closed: {refusal}. See --max-line-length");
            return reply(format!("FAILED: {refusal}\n"), 1).await;
        }
    }
    if !buffer.is_empty() {
        tracing::warn!("a connection ended inside a line, whose {} bytes are not a record", buffer.len());
    }
}

/// The length and the number of the whole lines that are within the limits, and what is wrong with the next.
fn admit(buffer: &[u8], max_characters: usize, max_bytes: usize) -> (usize, usize, Option<String>) {
    let refusal = |line: &[u8]| {
        // Flume counts as Java does, in UTF-16.
        if line.len() >= max_characters
            && String::from_utf8_lossy(line).encode_utf16().count() >= max_characters
        {
            return Some(format!(
                "Event exceeds the maximum length ({max_characters} chars, including newline)"
            ));
        }
        (line.len() > max_bytes).then(|| format!("Event exceeds what the topic takes ({max_bytes} bytes)"))
    };
    let (mut start, mut count) = (0, 0);
    for end in memchr::memchr_iter(b'\n', buffer) {
        if let Some(refusal) = refusal(&buffer[start..end]) {
            return (start, count, Some(refusal));
        }
        (start, count) = (end + 1, count + 1);
    }
    (start, count, refusal(&buffer[start..]))
}

async fn answer(mut client: WriteHalf<'_>, mut owed: mpsc::Receiver<Replies>) -> std::io::Result<()> {
    while let Some((text, mut count)) = owed.next().await {
        while count > 0 {
            let now = count.min(REPLIES_PER_WRITE);
            client.write_all(text.repeat(now).as_bytes()).await?;
            count -= now;
        }
    }
    client.shutdown().await
}
