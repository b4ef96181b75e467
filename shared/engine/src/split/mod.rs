//! split: announces objects to fan, and first cuts them into pieces if asked to.

mod cutting;
mod pieces;
mod source;
mod state;
mod stops;

use std::path::PathBuf;

use futures::TryStreamExt;
use millrace_codec::{Codec, CutAt, Reading};

use crate::{
    Context, Error, Filter, Location, Result,
    fan::{Announcer, Notice, Target},
};
use cutting::Cutting;
pub use cutting::Remedy;
use source::{Input, Origin};
pub(crate) use state::series_of;
pub use stops::{Fault, Stop, diagnose};

#[derive(Clone, Debug)]
pub enum Source {
    S3(Location),
    Local(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Cut {
    /// A folder.
    pub to: Location,
    pub at: CutAt,
    /// By default the source's.
    pub codec: Option<Codec>,
    pub reading: Reading,
}

/// Has a cut, a target, or both.
#[derive(Clone, Debug)]
pub struct Options {
    pub source: Option<Source>,
    pub filter: Filter,
    pub cut: Option<Cut>,
    pub target: Option<Target>,
    pub state: Option<Location>,
}

pub async fn run(context: &Context, options: &Options) -> Result<()> {
    Splitter::new(context, options, None).take_source().await
}

/// Runs split, and carries out `remedy` for each source whose job has stopped.
pub async fn repair(context: &Context, options: &Options, remedy: Remedy) -> Result<()> {
    Splitter::new(context, options, Some(remedy)).take_source().await
}

/// Takes objects one by one. Only [`Splitter::finish`] makes sure that Kafka has their pointers.
pub struct Splitter<'a> {
    context: &'a Context,
    options: &'a Options,
    remedy: Option<Remedy>,
    /// Opened for the first object that is data.
    announcer: Option<Announcer<'a>>,
    unflushed: u64,
}

impl<'a> Splitter<'a> {
    pub fn new(context: &'a Context, options: &'a Options, remedy: Option<Remedy>) -> Splitter<'a> {
        Splitter { context, options, remedy, announcer: None, unflushed: 0 }
    }

    async fn take_source(mut self) -> Result<()> {
        let (context, options) = (self.context, self.options);
        match (&options.source, &options.cut) {
            (None, _) => {
                return Err(Error::usage("split needs a source: an s3:// object or prefix, or a local path"));
            }
            (Some(Source::Local(_)), None) => {
                return Err(Error::usage("a local source needs --to, to upload to"));
            }
            (Some(Source::Local(path)), Some(cut)) => {
                for (path, name) in source::local_files(path, &options.filter)? {
                    let input = Input::local(context, path, name).await?;
                    self.open_announcer(&cut.to.bucket).await?;
                    self.cut(cut, input).await?;
                }
            }
            (Some(Source::S3(source)), _) => {
                let mut objects = options.filter.select(context, source).await?;
                let mut next = objects.try_next().await?;
                self.open_announcer(&source.bucket).await?;
                while let Some(object) = next {
                    self.take(source, &object.into()).await?;
                    next = objects.try_next().await?;
                }
            }
        }
        self.finish().await
    }

    /// Takes an object that a notification names, if the source and the filters admit it.
    pub async fn take_notified(&mut self, object: &Notice) -> Result<()> {
        let source = match &self.options.source {
            Some(Source::S3(source)) => source.clone(),
            _ => Location::new(&object.location.bucket, ""),
        };
        if object.is_in(Some(&source), &self.options.filter) {
            self.take(&source, object).await
        } else {
            Ok(())
        }
    }

    pub async fn finish(mut self) -> Result<()> {
        if let Some(announcer) = &mut self.announcer {
            announcer.flush().await?;
        }
        self.context.tally(|report| report.objects += self.unflushed);
        Ok(())
    }

    async fn take(&mut self, source: &Location, object: &Notice) -> Result<()> {
        let at = &object.location;
        let is_piece = self.options.cut.as_ref().is_some_and(|cut| at.starts_with(&cut.to) && at != source);
        if is_piece || self.options.state.as_ref().is_some_and(|state| state.holds_state(at)) {
            return Ok(());
        }
        self.check_time(at)?;
        self.open_announcer(&at.bucket).await?;
        match (&self.options.cut, &mut self.announcer) {
            (Some(_), Some(announcer)) if announcer.state().holds_state(at) => {}
            (Some(cut), _) => {
                let below = source::name_below(source, at);
                if let Some(input) = Input::object(self.context, object, below).await? {
                    self.cut(cut, input).await?;
                }
            }
            (None, Some(announcer)) => self.unflushed += u64::from(announcer.add(object).await?),
            (None, None) => return Err(Error::usage("split needs --topic, or --to with --lines or --size")),
        }
        Ok(())
    }

    async fn open_announcer(&mut self, bucket: &str) -> Result<()> {
        if let (None, Some(target)) = (&self.announcer, &self.options.target) {
            self.announcer = Some(Announcer::open(self.context, target, bucket).await?);
        }
        Ok(())
    }

    async fn cut(&mut self, cut: &Cut, input: Input) -> Result<()> {
        let bucket = match &input.origin {
            Origin::Object(object) => &object.location.bucket,
            Origin::File { .. } => &cut.to.bucket,
        };
        let shared = self.announcer.as_ref().map(|announcer| announcer.state().clone());
        let state = shared.or(self.options.state.clone()).unwrap_or_else(|| Location::default_state(bucket));
        let repair = stops::repair_arguments(self.options, cut, &input, &state);
        let cutting =
            Cutting::open(self.context, cut, &input, &state, repair, self.announcer.as_mut()).await?;
        if cutting.run(self.remedy).await? { Ok(()) } else { Err(self.stopped_early(&input)) }
    }

    fn check_time(&self, next: &Location) -> Result<()> {
        if self.context.should_stop() { Err(self.stopped_early(next)) } else { Ok(()) }
    }

    /// An error, so that a function's event is delivered again.
    fn stopped_early(&self, source: &impl std::fmt::Display) -> Error {
        self.context.tally(|report| report.unfinished = true);
        Error::transient(format!("stopped before {source} was finished: the next run goes on from there"))
    }
}
