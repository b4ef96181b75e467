//! `millrace redrive`.

use millrace_engine::{Job, Result};

use super::{fan, reading};
use crate::{Command, Settings, common};

pub static COMMAND: Command = Command {
    name: "redrive",
    about: "Deliver what fan's dead letters name, once, with new reading settings if given",
    examples: &[
        "millrace redrive --topic orders --encoding windows-1252",
        "millrace redrive --topic orders    # after raising the topic's max.message.bytes, say",
    ],
    settings: &[
        &[fan::TOPIC, fan::POINTERS],
        reading::READING,
        &[fan::SOURCE_HEADERS, fan::MAX_RECORD_SIZE],
        fan::DELIVERING,
        &[common::STATE],
    ],
    job: Some(job),
};

fn job(settings: &Settings) -> Result<Job> {
    // Not fan's reading settings: those are the ones that failed.
    let settings =
        settings.or_from(&fan::COMMAND, &[fan::TOPIC, fan::POINTERS]).or_from(&fan::COMMAND, fan::DELIVERING);
    fan::delivery(&settings, fan::target(&settings)?).map(Job::Redrive)
}
