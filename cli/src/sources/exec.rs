//! `millrace exec`: each line that a command prints is a record.

use std::{
    io::IsTerminal,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesOrdered};
use millrace_config::commands::sources::Exec;
use millrace_engine::{Context, Error, Result, SetAside};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStdout, Command},
};

use super::{sink::Sink, told_to_stop};

const READ_BYTES: usize = 64 << 10;
/// Past this many reads that have not arrived, the command waits on its pipe.
const READS_AHEAD: usize = 32;
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub async fn exec(context: &Context, options: &Exec, json: bool) -> Result<()> {
    let repeat = async |sink: &Sink| {
        let partition = sink.partition(context.host.random());
        while !context.should_stop() {
            let status = run_once(context, options, sink, partition).await?;
            let failure = (!status.success() && !context.should_stop())
                .then(|| Error::failed(format!("{} ended with {status}", options.program)));
            let Some(pause) = options.restart_after else { return failure.map_or(Ok(()), Err) };
            failure.inspect(|failure| tracing::warn!("{failure}, and will run again"));
            context.pause(pause).await;
        }
        Ok(())
    };
    Sink::feed(context, &options.output, json, repeat).await
}

async fn run_once(context: &Context, options: &Exec, sink: &Sink, partition: i32) -> Result<ExitStatus> {
    let cannot = |error| Error::failed(format!("cannot run {}: {error}", options.program));
    // Its own process group lets a whole pipeline be ended, but such a group may not read the terminal.
    let input = if std::io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() };
    let mut command = Command::new(&options.program);
    command.args(&options.arguments).stdin(input).stdout(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(cannot)?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let output = child.stdout.take().expect("it is piped");

    let mut lines = Lines::new(context, &options.program, sink.max_line_bytes);
    let reading = async {
        copy(output, &mut lines, sink, partition).await?;
        child.wait().await.map_err(cannot)
    };
    let ending = async {
        told_to_stop(context).await;
        group.signal(Signal::TERM);
        tokio::time::sleep(GRACE).await;
        group.signal(Signal::KILL);
        std::future::pending().await
    };
    let status = tokio::select! { status = reading => status?, never = ending => never };
    group.0 = None;
    let last = lines.finish(status.code().is_some() && !context.should_stop());
    if !last.is_empty() {
        sink.send(partition, last).await?;
    }
    Ok(status)
}

async fn copy(mut output: ChildStdout, lines: &mut Lines<'_>, sink: &Sink, partition: i32) -> Result<()> {
    let (mut buffer, mut sent, mut is_open) = (vec![0; READ_BYTES], FuturesOrdered::new(), true);
    loop {
        tokio::select! {
            biased;
            Some(outcome) = sent.next() => outcome?,
            read = output.read(&mut buffer), if is_open && sent.len() < READS_AHEAD => {
                let length = read.map_err(|error| Error::failed(format!("cannot read the command's output: {error}")))?;
                is_open = length > 0;
                let whole = lines.push(&buffer[..length]);
                if !whole.is_empty() {
                    sent.push_back(sink.send(partition, whole));
                }
            }
            else => return Ok(()),
        }
    }
}

/// The command and what it started. They do not outlive a run that fails or is interrupted.
struct Group(Option<Pid>);

impl Group {
    fn signal(&self, signal: Signal) {
        let _ = self.0.map(|leader| kill_process_group(leader, signal));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// Finds lines that end in LF, CR or CRLF, and gives each an LF.
struct Lines<'a> {
    context: &'a Context,
    program: &'a str,
    max_bytes: usize,
    /// The start of the next line, cut just past the limit.
    open: Vec<u8>,
    after_return: bool,
    number: u64,
}

impl<'a> Lines<'a> {
    fn new(context: &'a Context, program: &'a str, max_bytes: usize) -> Lines<'a> {
        Lines { context, program, max_bytes, open: Vec::new(), after_return: false, number: 0 }
    }

    fn push(&mut self, chunk: &[u8]) -> Bytes {
        let (mut whole, mut start) = (Vec::with_capacity(chunk.len()), 0);
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            if !(self.after_return && end == start && chunk[end] == b'\n') {
                self.extend(&chunk[start..end]);
                self.close(&mut whole);
            }
            (self.after_return, start) = (chunk[end] == b'\r', end + 1);
        }
        self.after_return &= start == chunk.len();
        self.extend(&chunk[start..]);
        whole.into()
    }

    /// A last line needs no line break, unless the command was cut short.
    fn finish(mut self, ended_by_itself: bool) -> Bytes {
        let mut whole = Vec::new();
        match (self.open.is_empty(), ended_by_itself) {
            (true, _) => {}
            (false, true) => self.close(&mut whole),
            (false, false) => {
                self.set_aside(self.number + 1, "the command was ended inside this line".into())
            }
        }
        whole.into()
    }

    fn extend(&mut self, bytes: &[u8]) {
        let room = self.max_bytes + 1 - self.open.len();
        self.open.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn close(&mut self, whole: &mut Vec<u8>) {
        self.number += 1;
        if self.open.len() > self.max_bytes {
            self.set_aside(
                self.number,
                format!("the line is longer than the {} bytes that a record can have", self.max_bytes),
            );
        } else {
            let unmarked = self.open.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.number == 1);
            whole.extend_from_slice(unmarked.unwrap_or(&self.open));
            whole.push(b'\n');
        }
        self.open.clear();
    }

    fn set_aside(&self, number: u64, reason: String) {
        tracing::warn!("line {number} is left out: {reason}");
        let entry = SetAside { source: self.program.to_owned(), record: Some(number), reason };
        self.context.tally(|report| report.note_set_aside(entry));
    }
}
