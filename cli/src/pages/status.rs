//! How each job stands: a verdict, and then the figures behind it.

use std::time::Duration;

use indicatif::{DecimalBytes, HumanCount, HumanDuration};
use millrace_engine::{bundle, fan, operate::Overview, roll};

use super::Page;
use crate::output::count;

const FOLDERS_SHOWN: usize = 3;

pub fn write(page: &mut Page, overview: &Overview) {
    let ago = |time: i64| {
        format!(
            "{} ago",
            HumanDuration(Duration::from_millis(overview.time.saturating_sub(time).max(0) as u64))
        )
    };
    for topic in &overview.topics {
        page.gap();
        let size =
            topic.partitions.map_or("no such topic".into(), |number| count(number as u64, "partition"));
        page.line(0, format!("{} ({size})", topic.topic));
        topic.fan.iter().for_each(|fan| write_fan(page, &topic.topic, fan, &ago));
        topic.archives.iter().for_each(|archive| write_archive(page, &topic.topic, archive, &ago));
        topic.notes.iter().for_each(|note| page.prose(2, note));
        if topic.fan.is_none()
            && topic.archives.is_empty()
            && topic.notes.is_empty()
            && topic.partitions.is_some()
        {
            page.line(2, "no fan and no roll is seen on it");
        }
    }
    overview.bundle.iter().for_each(|bundle| write_bundle(page, bundle, &ago));
}

fn field(page: &mut Page, name: &str, value: impl std::fmt::Display) {
    page.line(4, format!("{name:14}{value}"));
}

/// Offsets also count transaction markers and aborted records.
fn verdict(is_stopped: bool, backlog: u64, noun: &str) -> String {
    match (is_stopped, backlog) {
        (true, _) => "STOPPED".into(),
        (false, 0) => "up to date".into(),
        (false, _) => format!("up to {} waiting", count(backlog, noun)),
    }
}

fn write_fan(page: &mut Page, topic: &str, fan: &fan::Status, ago: &impl Fn(i64) -> String) {
    let backlog = fan.lanes.iter().map(|lane| lane.backlog as u64).sum();
    page.line(2, format!("fan: {}", verdict(!fan.stopped.is_empty(), backlog, "pointer")));
    fan.stopped.iter().for_each(|stop| page.prose(4, stop));
    let advice = format!(": read them with `millrace tail --topic {topic}.dead-letters --json`");
    match fan.dead_letters {
        0 => field(page, "dead letters", "none"),
        waiting => field(page, "dead letters", format!("{}{advice}", HumanCount(waiting))),
    }
    fan.state.iter().for_each(|state| field(page, "state", state));
    for lane in &fan.lanes {
        let mut parts = vec![format!("at offset {}", lane.cursor)];
        parts.extend(
            lane.inside_at_record.map(|record| format!("{} into its object", count(record, "record"))),
        );
        parts.extend((lane.backlog > 0).then(|| format!("{} behind", HumanCount(lane.backlog as u64))));
        parts.extend(lane.last_commit.map(|time| format!("last commit {}", ago(time))));
        parts.extend(lane.held.then(|| "a run is at work".to_owned()));
        field(page, &format!("lane {}", lane.lane), parts.join(", "));
    }
}

fn write_archive(page: &mut Page, topic: &str, archive: &roll::Status, ago: &impl Fn(i64) -> String) {
    let name = if archive.name == topic { String::new() } else { format!(" {}", archive.name) };
    page.line(2, format!("roll{name}: {}", verdict(archive.stopped.is_some(), archive.backlog, "record")));
    archive.stopped.iter().for_each(|stop| page.prose(4, stop));
    archive.to.iter().for_each(|to| field(page, "to", to));
    let last = archive.last_roll.map(|time| format!("{} ({time:.0})", ago(time.as_millisecond())));
    field(page, "last roll", last.unwrap_or("none has reached the end yet".into()));
    archive.complete_until.iter().for_each(|until| field(page, "complete to", format!("{until:.0}")));
    write_folders(page, "complete", &archive.complete, "older");
    write_folders(page, "no _SUCCESS", &archive.incomplete, "newer");
    write_unpublished(page, archive.unpublished_objects, &archive.repair);
}

fn write_folders(page: &mut Page, name: &str, folders: &[String], others: &str) {
    for (index, folder) in folders.iter().take(FOLDERS_SHOWN).enumerate() {
        field(page, if index == 0 { name } else { "" }, folder);
    }
    if folders.len() > FOLDERS_SHOWN {
        field(page, "", format!("and {others} ones"));
    }
}

fn write_bundle(page: &mut Page, bundle: &bundle::Status, ago: &impl Fn(i64) -> String) {
    page.gap();
    page.line(0, bundle.source.to_string());
    let (files, more) = (count(bundle.files, "file"), if bundle.more { "at least " } else { "" });
    match bundle.oldest {
        Some(oldest) => {
            page.line(2, format!("bundle: {more}{files} waiting, {}", DecimalBytes(bundle.bytes)));
            field(page, "oldest", format!("written {}", ago(oldest)));
        }
        None if bundle.more => page.line(2, "bundle: no input among the first keys of a long listing"),
        None => page.line(2, "bundle: up to date"),
    }
    field(page, "made so far", count(bundle.bundles, "bundle"));
    if bundle.failed_inputs > 0 {
        field(
            page,
            "left in place",
            format!("{}: bundle's log says why", count(bundle.failed_inputs as u64, "file")),
        );
    }
    write_unpublished(page, bundle.unpublished_objects, &bundle.repair);
}

fn write_unpublished(page: &mut Page, objects: usize, repair: &str) {
    if objects > 0 {
        let objects = count(objects as u64, "object");
        field(page, "publishing", format!("{objects}; if this stays, see `millrace repair {repair}`"));
    }
}
