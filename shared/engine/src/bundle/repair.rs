//! Getting a stopped bundle job going again, in the way that the operator has chosen.

use std::fmt;

use serde::Serialize;

use super::{Source, follow_up, state::Journal};
use crate::{Context, Error, Location, Result, commit::Decision};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The uploads were aborted: keep their inputs, for the next run to bundle.
    Redo,
    /// The bundles were published and have been consumed: delete their inputs.
    Accept,
}

/// A committed bundle of which there is neither an object nor an upload.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lost {
    pub bundle: Location,
    /// With their manifests.
    pub inputs: usize,
    /// millrace deletes inputs only after publishing, so fewer here speak for [`Remedy::Accept`].
    pub inputs_in_place: usize,
}

impl fmt::Display for Lost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lost { bundle, inputs, inputs_in_place } = self;
        write!(out, "{bundle} is gone; {inputs_in_place} of its {inputs} inputs and manifests are in place")
    }
}

/// What stops the job; nothing if it is empty. Like any run, it publishes what has been decided.
pub async fn diagnose(context: &Context, source: &Source) -> Result<Vec<Lost>> {
    find_lost(context, &mut source.journal(context).await?).await
}

/// Applies the remedy to all that is lost, and returns that.
pub async fn repair(context: &Context, source: &Source, remedy: Remedy) -> Result<Vec<Lost>> {
    let mut journal = source.journal(context).await?;
    let lost = find_lost(context, &mut journal).await?;
    let (Some(progress), Some(pending), false) = (journal.progress(), journal.pending(), lost.is_empty())
    else {
        return Err(Error::usage(format!(
            "bundling {} is not stopped: there is nothing to repair",
            source.folder
        )));
    };
    let is_lost = |bundle: &Location| lost.iter().any(|lost| lost.bundle == *bundle);
    let mut pending = pending.clone();
    pending.uploads.retain(|upload| !is_lost(&upload.location));
    pending.work.bundles.retain(|origin| remedy == Remedy::Accept || !is_lost(&origin.bundle));
    if journal.overrule(progress.clone(), Some(pending)).await? == Decision::Superseded {
        return Err(Error::transient("the state changed during the repair: look at it again"));
    }
    follow_up::settle(context, source, &mut journal).await?;
    Ok(lost)
}

async fn find_lost(context: &Context, journal: &mut Journal<'_>) -> Result<Vec<Lost>> {
    let uploads = journal.lost_uploads().await?;
    let origins = journal.pending().into_iter().flat_map(|pending| &pending.work.bundles);
    let mut lost = Vec::new();
    for origin in origins.filter(|origin| uploads.iter().any(|upload| upload.location == origin.bundle)) {
        let inputs_in_place = follow_up::look_at_each(context, &Vec::from_iter(&origin.inputs)).await?.len();
        lost.push(Lost { bundle: origin.bundle.clone(), inputs: origin.inputs.len(), inputs_in_place });
    }
    Ok(lost)
}
