//! `millrace status`: how the jobs stand. Looking changes nothing.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Archives;
use crate::{Context, Error, Result, bundle, fan, roll};

/// What to look at.
pub struct Survey {
    /// Each topic here is looked at for a fan and for archives.
    pub fans: Vec<fan::Options>,
    /// Further topics, and where their archives' state is.
    pub archives: Option<Archives>,
    pub bundle: Option<bundle::Options>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    /// Epoch milliseconds.
    pub time: i64,
    pub topics: Vec<TopicStatus>,
    pub bundle: Option<bundle::Status>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TopicStatus {
    pub topic: String,
    /// None if there is no such topic.
    pub partitions: Option<i32>,
    pub fan: Option<fan::Status>,
    pub archives: Vec<roll::Status>,
    /// What could not be seen, and why.
    pub notes: Vec<String>,
}

pub async fn status(context: &Context, survey: &Survey) -> Result<()> {
    let mut names: BTreeSet<_> = survey.fans.iter().map(|fan| fan.target.topic.clone()).collect();
    let mut archived = Vec::new();
    if let Some(archives) = &survey.archives {
        archived = archives.topics.names(context).await?;
        names.extend(archived.iter().cloned());
    }
    let mut overview = Overview { time: context.now(), topics: Vec::new(), bundle: None };
    for name in names {
        let archives = survey.archives.as_ref().filter(|_| archived.contains(&name));
        let fan = survey.fans.iter().find(|fan| fan.target.topic == name);
        overview.topics.push(of_topic(context, name, fan, archives).await?);
    }
    if let Some(options) = &survey.bundle {
        overview.bundle = Some(bundle::status(context, options).await?);
    }
    let fans = overview.topics.iter().filter_map(|topic| topic.fan.as_ref());
    // Takes the place of the report's own count, which is of those that this run made.
    super::report(context, "dead_letters", &fans.map(|fan| fan.dead_letters).sum::<u64>());
    super::report(context, "status", &overview);
    match &overview.topics[..] {
        [TopicStatus { topic, partitions: None, fan: None, .. }] if overview.bundle.is_none() => {
            Err(Error::failed(format!("the topic {topic} does not exist")))
        }
        _ => Ok(()),
    }
}

async fn of_topic(
    context: &Context,
    topic: String,
    fan: Option<&fan::Options>,
    archives: Option<&Archives>,
) -> Result<TopicStatus> {
    let found = context.log()?.describe(&[&topic]).await?.pop().flatten();
    let mut status =
        TopicStatus { topic, partitions: found.as_ref().map(|topic| topic.partitions), ..Default::default() };
    if let Some(options) = fan {
        match fan::status(context, options).await {
            Ok(fan) => status.fan = fan,
            // A function may be allowed to see only its own job.
            Err(error) if found.is_some() => status.notes.push(format!("fan cannot be seen: {error}")),
            Err(error) => return Err(error),
        }
    }
    let Some(found) = found else { return Ok(status) };

    // With nothing said of roll, its state is most likely beside fan's.
    let beside_fan = status.fan.as_ref().and_then(|fan| fan.state.as_ref());
    let folder = archives.map(|archives| &archives.state).or(beside_fan);
    if let Some(folder) = folder {
        match roll::status(context, folder, &found.name).await {
            Ok(found) => status.archives = found,
            Err(error) if archives.is_none() => {
                tracing::debug!("no archive is seen beside fan's state: {error}")
            }
            Err(error) if status.fan.is_some() => {
                status.notes.push(format!("roll cannot be seen: {error}"));
                return Ok(status);
            }
            Err(error) => return Err(error),
        }
    }
    let name = archives.and_then(|archives| archives.name.as_deref()).unwrap_or(&found.name);
    if status.archives.iter().all(|archive| archive.name != name)
        && roll::has_run(context, &found, name).await
    {
        status.notes.push(match archives {
            Some(archives) => {
                let job = roll::Job::new(archives.state.clone(), &found.name, Some(name));
                let what = format!(
                    "roll has run, but has no state in {}: it is elsewhere, or deleted",
                    archives.state
                );
                Error::stopped(what, &job.repair()).message
            }
            None => "roll has run on this topic: give its --to or --state to see how it stands".into(),
        });
    }
    Ok(status)
}
