//! Reads one input and turns it into pieces of a bundle.

use millrace_codec::merge::{self, Progress};

use super::{build::Round, moves, scan::Input};
use crate::{
    Context, Error,
    store::{Download, Pin, ReadError},
};

/// What inputs that are fetched ahead may weigh together.
pub const BUDGET: u64 = 16 << 20;
/// An input that gives no more than this is checked whole before any of it joins a bundle.
const MAX_HELD: u64 = 4 << 20;
/// So at most 64 requests are under way.
const MIN_WEIGHT: u64 = BUDGET / 64;
const MAX_INPUT: u64 = 30 << 30;
/// Less than this takes less time to merge than to hand to another thread.
const WORTH_OFFLOADING: usize = 16 << 10;

pub enum Failure {
    /// Deleted or replaced since the listing. If it is there, the next scan finds it.
    Gone,
    /// The input stays in place, for this reason.
    Refused(String),
    /// The run cannot go on.
    Surroundings(Error),
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Failure {
        match error {
            ReadError::Missing | ReadError::Changed => Failure::Gone,
            ReadError::Archived => Failure::Refused(error.to_string()),
            ReadError::NoBucket(error) | ReadError::Other(error) => Failure::Surroundings(error),
        }
    }
}

/// For a while both the stored bytes and their piece are held.
pub fn weight(input: &Input) -> u64 {
    input.objects().map(|object| 2 * object.size).sum::<u64>().clamp(MIN_WEIGHT, MAX_HELD)
}

pub struct Fetched<'a> {
    context: &'a Context,
    download: Option<Download<'a>>,
    /// Away only while it works on another thread.
    merger: Option<Box<merge::Input>>,
    progress: Progress,
    held: usize,
    pub version: Option<String>,
    pub manifest: moves::Manifest,
}

impl<'a> Fetched<'a> {
    /// Reads a small input whole, and the start of a large one.
    pub async fn start(round: &Round<'a>, input: &Input) -> Result<Fetched<'a>, Failure> {
        let (context, data) = (round.context, &input.data);
        if data.size > MAX_INPUT {
            return Err(Failure::Refused("it is larger than 30 GiB".into()));
        }
        let manifest = match &input.manifest {
            Some(manifest) if round.options.moves.is_some() => {
                moves::Manifest::read(context, manifest).await?
            }
            _ => moves::Manifest::default(),
        };
        let pin = Pin { version: None, ..data.pin() };
        let download = Download::open(context, &data.location, &pin, 0).await?;
        let mut fetched = Fetched {
            context,
            version: download.info.version.clone(),
            download: Some(download),
            merger: Some(Box::new(merge::Input::new(data.location.name(), round.marker))),
            progress: Progress::NeedsInput,
            held: weight(input) as usize,
            manifest,
        };
        fetched.advance().await?;
        Ok(fetched)
    }

    pub fn merger(&mut self) -> &mut merge::Input {
        self.merger.as_mut().expect("a failed input is dropped")
    }

    pub fn is_done(&self) -> bool {
        self.progress == Progress::Done
    }

    /// The bytes that are still to be read.
    pub fn remaining(&self) -> u64 {
        self.download.as_ref().map_or(0, Download::remaining)
    }

    /// Goes on to the input's end, or until there is a piece to take.
    pub async fn advance(&mut self) -> Result<(), Failure> {
        loop {
            let mut merger = self.merger.take().expect("a failed input is dropped");
            let mut is_little = false;
            if self.progress == Progress::NeedsInput {
                // A small body is copied, so that it does not keep the connection's buffer alive.
                let bytes = match self.download.take_if(|download| download.remaining() <= MIN_WEIGHT) {
                    Some(download) => Some(download.whole().await?),
                    None => self.download.as_mut().expect("no input follows the last").next_chunk().await?,
                };
                let bytes = bytes.unwrap_or_default();
                self.context.finish_work(bytes.len() as u64);
                is_little = bytes.len() < WORTH_OFFLOADING;
                merger.push(bytes, self.remaining() == 0);
            }
            let held = self.held;
            let work = move || (merger.advance(held), merger);
            let (progress, merger) = if is_little { work() } else { self.context.compute(work).await };
            self.merger = Some(merger);
            self.progress = progress.map_err(|refusal| Failure::Refused(refusal.to_string()))?;
            if self.progress != Progress::NeedsInput {
                return Ok(());
            }
        }
    }
}
