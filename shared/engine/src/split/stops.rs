//! The states in which split stops, and the command that goes on from them.

use std::pin::pin;

use futures::TryStreamExt;
use serde_json::{Value, json};

use super::{
    Cut, Options, Source,
    source::{self, Input, Origin},
    state::{Progress, Settings, Work},
};
use crate::{Context, Error, Location, Result, commit::Journal, error::shell_word, fan, store::list_all};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// There are pieces, but no state.
    StateGone,
    /// Committed, but neither staged nor visible.
    PiecesGone,
}

pub struct Stop {
    pub fault: Fault,
    pub what: String,
    /// What follows `millrace repair`.
    pub repair: String,
}

/// The sources whose cutting has stopped. Like any run, it publishes what has been decided.
pub async fn diagnose(context: &Context, options: &Options) -> Result<Vec<Stop>> {
    let (Some(source), Some(cut)) = (&options.source, &options.cut) else {
        return Err(Error::usage(
            "only a split with a source and --to has a state of its own: see `millrace repair fan`",
        ));
    };
    let mut state = options.state.clone();
    if let (None, Some(target)) = (&state, &options.target) {
        state =
            fan::status(context, &fan::Options::new(target.clone())).await?.and_then(|status| status.state);
    }
    let mut stops = Vec::new();
    match source {
        Source::Local(path) => {
            let state = state.unwrap_or_else(|| Location::default_state(&cut.to.bucket));
            for (path, name) in source::local_files(path, &options.filter)? {
                stops.extend(
                    examine(context, options, cut, &Input::local(context, path, name).await?, &state).await?,
                );
            }
        }
        Source::S3(source) => {
            let state = state.unwrap_or_else(|| Location::default_state(&source.bucket));
            let mut objects = options.filter.select(context, source).await?;
            while let Some(object) = objects.try_next().await? {
                let name = source::name_below(source, &object.location).to_owned();
                if let Some(input) = Input::object(context, &object.into(), &name).await? {
                    stops.extend(examine(context, options, cut, &input, &state).await?);
                }
            }
        }
    }
    Ok(stops)
}

async fn examine(
    context: &Context,
    options: &Options,
    cut: &Cut,
    input: &Input,
    state: &Location,
) -> Result<Option<Stop>> {
    let repair = repair_arguments(options, cut, input, state);
    let mut journal = open_journal(context, input, state, repair.clone()).await?;
    let settings = Settings::new(cut, options.target.as_ref().map(|target| target.topic.as_str()));
    if let Some((what, _)) =
        missing_state(context, &mut journal, input, &Progress::new(input, settings)).await?
    {
        return Ok(Some(Stop { fault: Fault::StateGone, what, repair }));
    }
    let lost = journal.lost_uploads().await?;
    Ok(lost.first().map(|first| {
        let (piece, count) = (&first.location, lost.len());
        let what = format!(
            "pieces of {input} were committed, but are neither staged nor visible: {count}, from {piece} on"
        );
        Stop { fault: Fault::PiecesGone, what, repair }
    }))
}

pub async fn open_journal<'a>(
    context: &'a Context,
    input: &Input,
    state: &Location,
    repair: String,
) -> Result<Journal<'a, Progress, Work>> {
    Journal::open(context, state.join(&format!("split/{}.json", input.id)), repair).await
}

/// If the source has pieces but no state: that in words, and the first piece.
pub async fn missing_state(
    context: &Context,
    journal: &mut Journal<'_, Progress, Work>,
    input: &Input,
    fresh: &Progress,
) -> Result<Option<(String, Location)>> {
    if journal.progress().is_some() {
        return Ok(None);
    }
    let piece = pin!(list_all(context, &fresh.names.of_source, false)).try_next().await?;
    // A run beside this one may have begun and committed since.
    journal.reload().await?;
    Ok(piece.filter(|_| journal.progress().is_none()).map(|piece| {
        let (piece, state) = (piece.location, journal.location());
        (format!("{input} was split before, into {piece} and so on, but {state} is gone"), piece)
    }))
}

/// What follows `millrace repair` for this one source, with each setting that its pieces and pointers depend on.
pub fn repair_arguments(options: &Options, cut: &Cut, input: &Input, state: &Location) -> String {
    // Pieces keep the path below the source, so the source named here must leave the same path.
    let (source, include) = match (&input.origin, input.name.split_once('/')) {
        (_, None) => (input.to_string(), None),
        (Origin::Object(object), Some((_, rest))) => {
            let whole = object.location.to_string();
            (whole[..whole.len() - rest.len() - 1].to_owned(), Some(&object.location.key))
        }
        (Origin::File { path, .. }, Some(_)) => {
            let folder = path.ancestors().nth(input.name.split('/').count()).unwrap_or(path);
            (folder.join(".").display().to_string(), Some(&input.name))
        }
    };
    let is_special = |character: char| ",*?[]{}\\".contains(character) || character.is_ascii_whitespace();
    let mut flags = json!({
        "include": include.map(|path| path.replace(is_special, "?")),
        "to": cut.to,
        "lines": cut.at.lines,
        "size": cut.at.size,
        "codec": cut.codec.map(|codec| codec.to_string()),
        "state": state,
    });
    let mut handling = fan::Handling { reading: cut.reading.clone(), ..Default::default() };
    if let Some(target) = &options.target {
        handling = handling.or(&target.handling);
        flags["topic"] = json!(target.topic);
        flags["pointers"] =
            json!(Some(&target.pointers).filter(|name| **name != fan::Target::new(&target.topic).pointers));
        flags["spread"] = json!(target.spread);
    }
    let mut words = format!("split {}", shell_word(&source));
    for (name, value) in [flags, json!(handling)].iter().filter_map(Value::as_object).flatten() {
        let text = match value {
            Value::Null | Value::Bool(false) => continue,
            Value::Bool(true) => None,
            Value::String(text) => Some(text.clone()),
            Value::Array(items) => Some(items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")),
            number => Some(number.to_string()),
        };
        words += &format!(" --{name}");
        words.extend(
            text.map(|text| {
                format!("{}{}", if text.starts_with('-') { '=' } else { ' ' }, shell_word(&text))
            }),
        );
    }
    words
}
