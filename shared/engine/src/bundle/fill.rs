//! Streams the inputs of one batch into one bundle.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    pin::pin,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream, stream::LocalBoxStream};
use millrace_codec::merge::{self, Output};
use millrace_template::{Extension, Id};

use super::{
    build::{Bundle, Round},
    fetch::{self, Failure, Fetched},
    moves::Manifest,
    scan::{Batch, Input},
};
use crate::{
    Error, Location, Result, ahead,
    commit::{Staged, stage},
};

/// Once it is time to stop, an input with more than this still to read is given up.
const WORTH_FINISHING: u64 = 64 << 20;
/// How often a bundle is begun again whole. After that its good start becomes a bundle by itself.
const MAX_RESTARTS: u32 = 2;

/// Stages a bundle of the inputs that have the first one's kind, and returns the rest in batches.
pub async fn fill(round: &Round<'_>, batch: Batch, id: Id) -> Result<Vec<Batch>> {
    let Batch { dir, mut inputs } = batch;
    let mut others = BTreeMap::new();
    let mut later = Vec::new();
    for restarts in 0.. {
        let mut filler = Filler::new(round, &inputs, &mut others);
        let result = filler.stage(&dir, id).await;
        if !filler.is_spoiled {
            result?;
            break;
        }
        let (mut good, unread) = (std::mem::take(&mut filler.taken), filler.unread.to_vec());
        drop(filler);
        if restarts < MAX_RESTARTS {
            good.extend(unread);
        } else {
            later = unread;
        }
        inputs = good;
    }
    let rest = others.into_values().chain((!later.is_empty()).then_some(later));
    Ok(rest.map(|inputs| Batch { dir: dir.clone(), inputs }).collect())
}

struct Filler<'a> {
    round: &'a Round<'a>,
    /// What `queue` has not yet given.
    unread: &'a [Input],
    queue: LocalBoxStream<'a, Result<Fetched<'a>, Failure>>,
    /// By a hash of their kind. Two kinds with one hash are only parted a step later.
    others: &'a mut BTreeMap<u64, Vec<Input>>,
    current: Option<(&'a Input, Fetched<'a>)>,
    output: Option<Output>,
    ready: VecDeque<Bytes>,
    taken: Vec<Input>,
    manifests: Vec<Manifest>,
    /// Part of an input was sent before it failed.
    is_spoiled: bool,
}

impl<'a> Filler<'a> {
    fn new(round: &'a Round<'a>, inputs: &'a [Input], others: &'a mut BTreeMap<u64, Vec<Input>>) -> Self {
        let fetches = inputs.iter().map(move |input| (fetch::weight(input), Fetched::start(round, input)));
        Filler {
            round,
            unread: inputs,
            queue: ahead::within(fetch::BUDGET, fetches).boxed_local(),
            others,
            current: None,
            output: None,
            ready: VecDeque::new(),
            taken: Vec::new(),
            manifests: Vec::new(),
            is_spoiled: false,
        }
    }

    async fn stage(&mut self, dir: &str, id: Id) -> Result<()> {
        let (round, all) = (self.round, self.unread);
        self.next_input().await?;
        let Some(first) = self.current.as_ref().map(|(input, _)| *input).or(self.taken.first()) else {
            return Ok(());
        };
        let output = self.output.get_or_insert_with(|| Output::empty(first.data.location.name()));
        let format = output.extension(all.iter().map(|input| input.data.location.name()));
        let extension = Extension { format: &format, codec: output.codec().extension() };
        let location = match round.options.destination(round.time, dir, id, extension) {
            Ok(location) if !round.options.reaches(&location) => location,
            unusable => {
                let reason = match unusable {
                    Ok(location) => format!("the scan would find its bundle, {location}: change --to"),
                    Err(why) => format!("its bundle would have no key: {why}"),
                };
                let current = self.current.iter().map(|(input, _)| *input);
                for input in self.taken.iter().chain(current).chain(self.unread) {
                    round.refuse(input.clone(), reason.clone());
                }
                return Ok(());
            }
        };

        self.ready.push_back(output.header());
        let content = stream::try_unfold(&mut *self, async |filler| {
            Ok(filler.next_bytes().await?.map(|bytes| (bytes, filler)))
        });
        let staged = match round.options.dry_run {
            true => measure(location, content).await?,
            false => stage(round.context, location, content).await?,
        };
        round.built.borrow_mut().bundles.push(Bundle {
            staged,
            records: self.output.as_ref().map_or(0, Output::records),
            inputs: std::mem::take(&mut self.taken),
            manifests: std::mem::take(&mut self.manifests),
            moves: Vec::new(),
        });
        Ok(())
    }

    async fn next_bytes(&mut self) -> Result<Option<Bytes>> {
        while self.ready.is_empty()
            && let Some(output) = &mut self.output
            && !output.is_finished()
        {
            let Some((input, mut fetched)) = self.current.take() else {
                self.ready.push_back(output.finish());
                break;
            };
            self.ready.extend(output.add(fetched.merger().take()));
            if fetched.is_done() {
                self.take(input, fetched);
                self.next_input().await?;
            } else {
                self.read_on(input, &mut fetched).await?;
                self.current = Some((input, fetched));
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Finds the next input that adds to this bundle.
    async fn next_input(&mut self) -> Result<()> {
        while let Some((input, unread)) = self.unread.split_first()
            && !self.round.is_over()
            && let Some(fetched) = self.queue.next().await
        {
            self.unread = unread;
            let mut fetched = match fetched {
                Ok(fetched) => fetched,
                Err(failure) => {
                    self.give_up(input, failure)?;
                    continue;
                }
            };
            let merger: &merge::Input = fetched.merger();
            match (merger.kind(), &self.output) {
                (None, _) => self.take(input, fetched),
                (Some(kind), Some(output)) if kind != output.kind() => {
                    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(kind);
                    self.others.entry(hash).or_default().push(input.clone());
                }
                (Some(_), _) => {
                    self.output = self.output.take().or_else(|| merger.output());
                    self.current = Some((input, fetched));
                    break;
                }
            }
        }
        Ok(())
    }

    /// Goes on with an input of which a part is already in the bundle.
    async fn read_on(&mut self, input: &Input, fetched: &mut Fetched<'_>) -> Result<()> {
        let context = self.round.context;
        let failure = if fetched.remaining() > WORTH_FINISHING && context.should_stop() {
            self.round.is_over();
            match context.deadline {
                // As a failure it goes last next time, so it cannot use up every run.
                Some(_) => Failure::Refused("the run's deadline came before its end".into()),
                None => Failure::Gone,
            }
        } else {
            let Err(failure) = fetched.advance().await else { return Ok(()) };
            failure
        };
        self.give_up(input, failure)?;
        self.is_spoiled = true;
        Err(Error::transient(format!("{} failed halfway", input.data.location)))
    }

    fn give_up(&self, input: &Input, failure: Failure) -> Result<()> {
        match failure {
            Failure::Gone => {}
            Failure::Refused(reason) => self.round.refuse(input.clone(), reason),
            Failure::Surroundings(error) => return Err(error),
        }
        Ok(())
    }

    fn take(&mut self, input: &Input, fetched: Fetched) {
        let mut input = input.clone();
        input.data.version = fetched.version;
        self.taken.push(input);
        if !fetched.manifest.is_empty() {
            self.round.named_files.update(|count| count + fetched.manifest.len());
            self.manifests.push(fetched.manifest);
        }
    }
}

/// Stands in for staging in a dry run.
async fn measure(location: Location, content: impl Stream<Item = Result<Bytes>>) -> Result<Staged> {
    let size = pin!(content).try_fold(0, async |size, bytes| Ok(size + bytes.len() as u64)).await?;
    Ok(Staged { location, upload_id: String::new(), parts: Vec::new(), size })
}
