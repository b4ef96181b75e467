//! The checks of Kafka. They write no record and create no topic.

use super::Exam;
use crate::{
    Context, Error, Result, fan,
    log::{Mark, Permission, Topic, TopicConfig},
    roll,
};

const DAY_MS: i64 = 24 * 3600 * 1000;

impl Exam<'_> {
    pub(super) async fn brokers(&mut self) -> bool {
        let reached = match self.reached_kafka.take() {
            Some(known) => known,
            None => async { self.context.log()?.topic_names().await.map(drop) }.await,
        };
        self.reached_kafka = Some(reached.clone());
        self.check("reach the brokers and sign in", reached).is_some()
    }

    /// What announcing needs of a topic's four, and if it `delivers`, what that does too.
    pub(super) async fn fan_topics(&mut self, target: &fan::Target, delivers: bool) {
        use Permission::{Read, Write};
        let all: [(_, &[_], &[_]); 4] = [
            (target.topic.clone(), &[], &[Write]),
            (target.pointers.clone(), &[Write], &[Read, Write]),
            (target.cursors(), &[Read, Write], &[Read, Write]),
            (target.dead_letters(), &[], &[Write]),
        ];
        let mut missing = Vec::new();
        for (name, to_announce, to_deliver) in all {
            let needs = if delivers { to_deliver } else { to_announce };
            match examine(self.context, &name, needs, delivers).await {
                Ok(None) => missing.push(name),
                Ok(Some((_, config))) => {
                    self.check(describe_use(&name, needs), Ok(()));
                    let is_kept = name == target.pointers || name == target.dead_letters();
                    if is_kept && config.is_some_and(|config| config.retention_ms.is_some()) {
                        self.warn(
                            format!("{name} keeps its records"),
                            "they expire, read or not: set its retention.ms to -1",
                        );
                    }
                }
                Err(error) => drop(self.check::<()>(describe_use(&name, needs), Err(error))),
            }
        }
        if !missing.is_empty() {
            let advice = "missing: the first run creates them, which it must be allowed to. Then ask again";
            self.warn(format!("use {}", missing.join(", ")), advice);
        }
        if delivers {
            let (log, group) = (self.context.log(), target.group());
            if let Err(error) = async { log?.group_offsets(&group, &target.pointers, &[0]).await }.await
                && !missing.contains(&target.pointers)
            {
                self.warn(format!("read the group {group}"), format!("lag tools will show nothing: {error}"));
            }
        }
    }

    /// Under an id that no lane has, so that none is fenced.
    pub(super) async fn transactions(&mut self, target: &fan::Target) {
        let id = format!("{}.doctor", target.group());
        let started = async { self.context.log()?.producer(&id, 1 << 20).await }.await;
        let advise = |error| Error::failed(format!("{error}. fan's ids all begin with {}.", target.group()));
        self.check("start a transactional producer", started.map_err(advise));
    }

    pub(super) async fn rolled_topic(&mut self, job: &roll::Job) -> bool {
        let (context, name) = (self.context, &job.topic);
        let found = examine(context, name, &[Permission::Read], false).await.and_then(|found| {
            found.ok_or_else(|| {
                Error::failed(format!("the topic {name} does not exist: check --topic, or create it"))
            })
        });
        let Some((topic, _)) = self.check(format!("read {name}"), found) else { return false };
        let Ok(log) = context.log() else { return false };
        if let Ok(config) = log.config(name).await {
            if config.compacted {
                self.warn(
                    format!("{name} keeps its records"),
                    "it is compacted, so roll may see only a key's last value",
                );
            } else if config.retention_ms.is_some_and(|retention| retention < DAY_MS) {
                let advice = "for less than a day, and a roll that is down for longer loses some: raise its retention.ms";
                self.warn(format!("{name} keeps its records"), advice);
            }
        }
        let offsets = log.group_offsets(&job.group(), name, &topic.all_partitions()).await;
        self.check(format!("read the group {}", job.group()), offsets).is_some()
    }
}

fn describe_use(topic: &str, needs: &[Permission]) -> String {
    let verbs: Vec<_> = needs.iter().map(|need| format!("{need:?}").to_lowercase()).collect();
    format!("{} {topic}", if verbs.is_empty() { "describe".into() } else { verbs.join(" and ") })
}

/// None if the topic is missing.
async fn examine(
    context: &Context,
    name: &str,
    needs: &[Permission],
    with_config: bool,
) -> Result<Option<(Topic, Option<TopicConfig>)>> {
    let log = context.log()?;
    let Some(topic) = log.describe(&[name]).await?.pop().flatten() else { return Ok(None) };
    let denied = log.denied(name).await?;
    if let Some(need) = needs.iter().find(|need| denied.contains(need)) {
        return Err(Error::failed(format!(
            "the brokers deny {need:?} on the topic {name}. Allow it in the cluster's ACLs or IAM policy"
        )));
    }
    // Each partition's leader has to answer, not only the first broker.
    log.offsets(name, &topic.all_partitions(), Mark::End).await?;
    Ok(Some((topic, if with_config { Some(log.config(name).await?) } else { None })))
}
