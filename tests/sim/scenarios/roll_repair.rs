//! Each state in which roll stops, and each way out of it.

use std::time::Duration;

use millrace_engine::{
    ErrorKind, Location,
    log::Retention,
    roll::{self, Fault, Job, Layout, Options, Remedy, Start},
};
use millrace_sim::{Op, Outcome, World, kafka::Message, play};

const TOPIC: &str = "events";

fn job() -> Job {
    Job::new(Location::default_state("lake"), TOPIC, None)
}

fn produce(world: &World, partition: i32, values: &[&str]) {
    for value in values {
        world.kafka.append(TOPIC, partition, Message::new(format!(r#"{{"k":"{value}","ts":0}}"#)));
    }
}

async fn run(world: &World) -> Outcome {
    let layout = Layout {
        time_field: Some("ts".into()),
        codec: millrace_codec::Codec::None,
        ..Layout::new("s3://lake/out/%Y/%{k}/")
    };
    let options = Options::new(TOPIC.parse().unwrap(), layout);
    world.spawn("roll", async move |context| roll::run(context, &options).await).await
}

async fn repair(world: &World, remedy: Remedy) -> Outcome<Fault> {
    world.spawn("repair", async move |context| roll::repair(context, &job(), remedy).await).await
}

async fn status(world: &World) -> roll::Status {
    let all = world.spawn("status", async |context| roll::status(context, &job().state, TOPIC).await);
    all.await.unwrap().remove(0)
}

/// The value of `k` in each visible record, in key order.
fn visible(world: &World) -> String {
    let objects = world.s3.objects(&Location::new("lake", "out/"));
    objects
        .iter()
        .flat_map(|(_, text)| str::from_utf8(text).unwrap().lines())
        .map(|line| &line[6..7])
        .collect()
}

/// Rolls `a` and `b`, one in each partition.
async fn begin(world: &World) {
    world.s3.create_bucket("lake", false);
    world.kafka.create_topic(TOPIC, 2, Retention::ClusterDefault);
    produce(world, 0, &["a"]);
    produce(world, 1, &["b"]);
    run(world).await.unwrap();
}

async fn stops(world: &World) -> Fault {
    assert_eq!(run(world).await.error().unwrap().kind, ErrorKind::Stopped);
    world.spawn("diagnose", async |context| roll::diagnose(context, &job()).await).await.unwrap().unwrap()
}

/// Commits `c`, `d`, `d` and `e`, and loses the upload that holds both `d`.
async fn lose_an_upload(world: &World) {
    begin(world).await;
    produce(world, 0, &["c", "d"]);
    produce(world, 1, &["d", "e"]);
    world.inject(|request| (request.op == Op::CompleteUpload).then_some(millrace_sim::Fault::Killed));
    run(world).await;
    world.calm();
    let (id, location) = world.s3.uploads().into_iter().find(|(_, at)| at.key.contains("/d/")).unwrap();
    world.s3.abort_upload(&id);
    assert_eq!(status(world).await.unpublished_objects, 3);
    assert_eq!(stops(world).await, Fault::UploadsGone { objects: vec![location] });
}

#[test]
fn a_job_that_is_not_stopped_has_a_status_and_needs_no_repair() {
    play(async |world| {
        begin(&world).await;
        produce(&world, 1, &["c", "d"]);
        let status = status(&world).await;
        assert_eq!((status.backlog, status.stopped, status.incomplete), (2, None, vec![]));
        assert!(status.last_roll.unwrap().as_millisecond() >= World::START);
        assert_eq!(
            repair(&world, Remedy::From(Start::Earliest)).await.error().unwrap().kind,
            ErrorKind::Usage
        );
    });
}

#[test]
fn a_recreated_topic_is_read_from_a_new_start() {
    play(async |world| {
        begin(&world).await;
        world.kafka.delete_topic(TOPIC);
        world.kafka.create_topic(TOPIC, 1, Retention::ClusterDefault);
        produce(&world, 0, &["c", "d"]);
        assert_eq!(stops(&world).await, Fault::TopicRecreated);
        assert!(status(&world).await.stopped.unwrap().contains("millrace repair roll"));
        assert_eq!(repair(&world, Remedy::Redo).await.error().unwrap().kind, ErrorKind::Usage);
        repair(&world, Remedy::From(Start::Earliest)).await.unwrap();
        run(&world).await.unwrap();
        assert_eq!(visible(&world), "abcd");
    });
}

#[test]
fn only_the_partitions_that_retention_overtook_are_moved() {
    play(async |world| {
        begin(&world).await;
        produce(&world, 0, &["c", "d"]);
        produce(&world, 1, &["e"]);
        world.kafka.expire(TOPIC, 0, 2);
        assert!(matches!(stops(&world).await, Fault::OutsideLog { partitions } if partitions.len() == 1));
        repair(&world, Remedy::From(Start::Earliest)).await.unwrap();
        run(&world).await.unwrap();
        assert_eq!(visible(&world), "abde");
    });
}

#[test]
fn a_deleted_state_is_made_anew_from_the_group_or_a_start() {
    for (remedy, expected) in [
        (Remedy::FromGroup, "abc"),
        (Remedy::From(Start::Latest), "ab"),
        (Remedy::From(Start::Earliest), "aabbc"),
    ] {
        play(async move |world| {
            begin(&world).await;
            produce(&world, 0, &["c"]);
            world.s3.remove(&job().state.join("roll/events/events.json"));
            assert!(matches!(stops(&world).await, Fault::StateGone { .. }));
            repair(&world, remedy).await.unwrap();
            run(&world).await.unwrap();
            assert_eq!(visible(&world), expected);
        });
    }
}

#[test]
fn ids_sort_in_commit_order_however_soon_a_state_is_made_anew() {
    for moment in (0..1000).step_by(50) {
        play(async move |world| {
            let folder = || world.s3.objects(&Location::new("lake", "out/1970/a/"));
            world.sleep(Duration::from_millis(moment)).await;
            begin(&world).await;
            for _ in 0..3 {
                let earlier = folder();
                produce(&world, 0, &["a"]);
                world.s3.remove(&job().state.join("roll/events/events.json"));
                repair(&world, Remedy::FromGroup).await.unwrap();
                run(&world).await.unwrap();
                assert_eq!(folder().split_last().unwrap().1, earlier);
            }
        });
    }
}

#[test]
fn a_lost_upload_is_redone_or_accepted_and_only_then_marked() {
    for (remedy, expected) in [(Remedy::Redo, "abcdde"), (Remedy::Accept, "abce")] {
        play(async move |world| {
            lose_an_upload(&world).await;
            let markers = || world.s3.changes(&Location::new("lake", "out/1970/_SUCCESS")).len();
            assert_eq!(markers(), 1);
            repair(&world, remedy).await.unwrap();
            assert_eq!((visible(&world), markers()), (expected.to_owned(), 2));
            assert_eq!(run(&world).await.report.records, 0);
        });
    }
}

#[test]
fn a_redo_reports_the_records_that_kafka_no_longer_has() {
    play(async |world| {
        lose_an_upload(&world).await;
        world.kafka.expire(TOPIC, 0, 3);
        let report = repair(&world, Remedy::Redo).await.report;
        assert!(report.set_aside[0].reason.contains("1 of the lost objects' 2 records"));
        assert_eq!(visible(&world), "abcde");
    });
}
