//! The four topics of one fan.

use futures::future::try_join_all;

use super::Target;
use crate::{
    Context, Error, Result,
    log::{Retention, Topic, await_topic, ensure_topic},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Topics {
    pub records: Topic,
    pub pointers: Topic,
    pub cursors: Topic,
    pub dead_letters: Topic,
}

async fn describe(context: &Context, target: &Target) -> Result<[Option<Topic>; 4]> {
    let names = [&target.topic, &target.pointers, &target.cursors(), &target.dead_letters()];
    let mut found = context.log()?.describe(&names.map(String::as_str)).await?.into_iter();
    Ok(std::array::from_fn(|_| found.next().flatten()))
}

impl Topics {
    /// None unless all four exist.
    pub async fn find(context: &Context, target: &Target) -> Result<Option<Topics>> {
        Ok(match describe(context, target).await? {
            [Some(records), Some(pointers), Some(cursors), Some(dead_letters)] => {
                Some(Topics { records, pointers, cursors, dead_letters })
            }
            _ => None,
        })
    }

    /// Creates those that are missing, and gives each lane its partition of the cursor topic.
    pub async fn ensure(context: &Context, target: &Target) -> Result<Topics> {
        let found = describe(context, target).await?;
        let lanes = found[1].as_ref().map_or(target.lanes, |pointers| pointers.partitions);
        let wanted = [
            (target.topic.clone(), target.partitions, Retention::ClusterDefault),
            (target.pointers.clone(), lanes, Retention::Unlimited),
            (target.cursors(), lanes, Retention::Compacted),
            (target.dead_letters(), 1, Retention::Unlimited),
        ];
        let made = found.into_iter().zip(wanted).map(|(found, (name, partitions, retention))| async move {
            match found {
                Some(topic) => Ok(topic),
                None => ensure_topic(context, &name, partitions, retention).await,
            }
        });
        let [records, pointers, mut cursors, dead_letters] =
            <[Topic; 4]>::try_from(try_join_all(made).await?).expect("four were asked for");
        if cursors.partitions < pointers.partitions {
            context.log()?.grow_topic(&cursors.name, pointers.partitions).await?;
            cursors = await_topic(context, &cursors.name, pointers.partitions).await?;
        }
        Ok(Topics { records, pointers, cursors, dead_letters })
    }

    /// Fails if one of them has been deleted since: what was read of it no longer holds.
    pub async fn confirm(&self, context: &Context, target: &Target) -> Result<()> {
        let known = [&self.records, &self.pointers, &self.cursors, &self.dead_letters];
        for (known, now) in known.into_iter().zip(describe(context, target).await?) {
            if now.is_none_or(|now| now.id != known.id) {
                return Err(Error::failed(format!(
                    "the topic {} was deleted while fan ran: run it again",
                    known.name
                )));
            }
        }
        Ok(())
    }
}
