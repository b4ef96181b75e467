//! bundle, while its inputs are replaced and uploaded again, and its runs die and overlap.

use std::{cell::Cell, collections::BTreeSet, rc::Rc, time::Duration};

use bytes::Bytes;
use millrace_engine::{
    ErrorKind, Location,
    bundle::{self, Moves, Options, Remedy, Source, Topic},
    fan,
};
use millrace_sim::{Fault, Op, Run, Setup, World, assert_repeatable, campaign, play, s3::Flavor, sweep};
use millrace_template::{Calendar, Purpose, Template};

const CORRUPT: &str = "id\n\"never closed\n";

fn at(key: &str) -> Location {
    Location::new("ingest", key)
}

fn options() -> Options {
    let to = Template::parse("s3://ingest/out/%Y/", Purpose::Bundles, Calendar::new("UTC").unwrap()).unwrap();
    Options {
        moves: Some(Moves { replace: "/flagged/".into(), with: "/loaded/".into(), within: Vec::new() }),
        recursive: true,
        ..Options::new(Source::new(&at("in/"), None), to)
    }
}

fn start(world: &World, options: Options) -> Run {
    world.spawn("bundle", async move |context| bundle::run(context, &options).await)
}

/// A table whose one row is `number`, with a manifest that names a file of its own.
fn upload(world: &World, name: &str, number: usize) {
    let header = if number % 5 == 4 { "other" } else { "id" };
    world.s3.write(&at(&format!("flagged/{number}")), number.to_string());
    world.s3.write(&at(&format!("in/{name}.csv")), format!("{header}\n{number}"));
    world.s3.write(&at(&format!("in/{name}.csv.manifest")), format!("{number}\tflagged/{number}\n"));
}

fn numbers(text: &[u8]) -> Vec<usize> {
    str::from_utf8(text).unwrap().lines().filter_map(|line| line.parse().ok()).collect()
}

fn bundled(world: &World) -> Vec<usize> {
    let published = world.s3.changes(&at("out/")).into_iter().filter_map(|change| change.after);
    let mut all: Vec<_> = published.flat_map(|bundle| numbers(&bundle)).collect();
    all.sort();
    all
}

fn keys(world: &World, prefix: &str) -> Vec<String> {
    world.s3.objects(&at(prefix)).into_iter().map(|(location, _)| location.key).collect()
}

/// Goes through all that ever happened in the bucket.
fn check_history(world: &World, uploads: usize) {
    let (mut visible, mut overwritten) = (BTreeSet::new(), BTreeSet::new());
    for change in world.s3.changes(&at("")) {
        let key = &change.location.key;
        let before = change.before.as_deref().map(numbers).unwrap_or_default();
        if key.starts_with("out/") {
            assert_eq!(change.before, None, "{key} was changed");
            for number in numbers(&change.after.unwrap()) {
                assert!(visible.insert(number), "{number} is in two bundles");
            }
        } else if key.ends_with(".csv") && change.by_job {
            assert_ne!(change.before, Some(Bytes::from(CORRUPT)), "{key} is corrupt, and was deleted");
            assert!(
                before.iter().all(|number| visible.contains(number)),
                "{key} went before its bundle came"
            );
        } else if key.ends_with(".csv") {
            overwritten.extend(before);
        }
    }
    for number in 0..uploads {
        assert!(visible.contains(&number) || overwritten.contains(&number), "{number} is in no bundle");
        let copies = ["flagged", "loaded"].map(|folder| world.s3.read(&at(&format!("{folder}/{number}"))));
        assert!(copies.contains(&Some(number.to_string().into())), "the original of {number} is lost");
    }
}

async fn finish(world: &World) {
    world.calm();
    world.settle().await;
    let last = start(world, Options { retry_after: Duration::ZERO, ..options() }).await;
    assert!(last.finished(), "{last:?}");
}

async fn churning(world: World) {
    let dice = &world.dice;
    world.s3.create_bucket("ingest", dice.one_in(4));
    world.s3.write(&at("in/b0.csv"), CORRUPT);
    world.s3.write(&at("in/b0.csv.manifest"), "");
    let mut uploads = 0;
    for _ in 0..dice.size(2..7) {
        for _ in 0..dice.pick(&[0, 1, 3, 20]) {
            // MinIO deletes whatever is there, so a file replaced between the look and the delete would go.
            let reuses = world.s3.flavor.get() == Flavor::Aws && dice.one_in(2);
            let name = format!(
                "{}{}",
                dice.pick(&["a", "a", "a", "sub/c"]),
                if reuses { dice.size(0..3) } else { uploads + 3 }
            );
            upload(&world, &name, uploads);
            uploads += 1;
        }
        let max_files = dice.pick(&[None, None, Some(1), Some(3)]);
        start(&world, Options { max_files, flatten: dice.one_in(3), ..options() });
        world.sleep(dice.span(1, 20_000)).await;
    }
    finish(&world).await;
    check_history(&world, uploads);
    let left = keys(&world, "in/");
    assert_eq!(Vec::from_iter(left.iter().filter(|key| key.ends_with(".csv"))), ["in/b0.csv"]);
    assert!(left.contains(&"in/b0.csv.manifest".to_owned()));
}

async fn overlapping(world: World) {
    world.s3.create_bucket("ingest", false);
    (3..5).for_each(|number| upload(&world, &number.to_string(), number));
    start(&world, options());
    world.sleep(world.dice.span(1, 2000)).await;
    (0..3).for_each(|number| upload(&world, &number.to_string(), number));
    start(&world, options()).await;
    finish(&world).await;
    check_history(&world, 5);
    assert_eq!(keys(&world, "in/"), [""; 0]);
}

/// More inputs than one commit takes, so that a listing is still in use after a commit.
async fn backlog(world: World) {
    world.s3.create_bucket("ingest", false);
    let files = 24;
    for number in 0..files {
        world.s3.write(&at(&format!("in/{number:02}")), number.to_string());
    }
    let options =
        Options { manifests: false, moves: None, max_files: Some(2), bundles_in_a_commit: 2, ..options() };
    for _ in 0..3 {
        start(&world, options.clone());
        world.sleep(world.dice.span(1, 5000)).await;
    }
    world.calm();
    world.settle().await;
    start(&world, Options { flush: true, ..options }).await.unwrap();
    assert_eq!(bundled(&world), Vec::from_iter(0..files));
    assert_eq!(keys(&world, "in/"), [""; 0]);
}

async fn announcing(world: World) {
    world.s3.create_bucket("ingest", false);
    let options = Options { topic: Some(Topic { name: "rows".into(), pointers: None }), ..options() };
    for number in 0..3 {
        upload(&world, &number.to_string(), number);
        start(&world, options.clone());
        world.sleep(world.dice.span(1, 20_000)).await;
    }
    world.calm();
    world.settle().await;
    start(&world, options).await.unwrap();
    let delivery = fan::Options::new(fan::Target::new("rows"));
    let outcome = world.spawn("fan", async move |context| fan::run(context, &delivery).await).await;
    assert_eq!((outcome.report.records, outcome.report.dead_letters), (3, 0), "{outcome:?}");
}

#[test]
fn random_faults() {
    campaign(200, churning);
}

#[test]
fn each_fault_at_each_step() {
    sweep(1, overlapping);
}

#[test]
fn one_listing_feeds_many_commits() {
    campaign(100, backlog);
}

#[test]
fn each_bundle_is_announced() {
    campaign(50, announcing);
}

#[test]
fn repeatable() {
    assert_repeatable(churning);
}

/// Runs once, and dies before the first request of this kind. Returns whether it did.
async fn die_before(world: &World, op: Option<Op>, mut skipped: usize) -> bool {
    let struck = Rc::new(Cell::new(false));
    let strikes = struck.clone();
    world.inject(move |request| {
        let is_due = op.is_none_or(|op| op == request.op)
            && skipped.checked_sub(1).map(|left| skipped = left).is_none();
        (is_due && !strikes.replace(true)).then_some(Fault::Killed)
    });
    start(world, options()).await;
    world.calm();
    struck.get()
}

#[test]
fn moves_are_finished_wherever_a_run_dies() {
    play(async |world: World| {
        world.s3.create_bucket("ingest", false);
        for step in 0.. {
            upload(&world, "a", step);
            let died = die_before(&world, None, step).await;
            finish(&world).await;
            assert_eq!((keys(&world, "flagged/").len(), keys(&world, "loaded/").len()), (0, step + 1));
            if !died {
                return check_history(&world, step + 1);
            }
        }
    });
}

#[test]
fn a_file_uploaded_again_after_the_commit_survives() {
    // Few files are looked at one by one, and many through a listing.
    for (flavor, files) in [(Flavor::Aws, 2), (Flavor::Minio, 2), (Flavor::Minio, 30)] {
        play(async move |world: World| {
            world.s3.flavor.set(flavor);
            world.s3.create_bucket("ingest", false);
            (0..files).for_each(|number| upload(&world, &number.to_string(), number));
            assert!(die_before(&world, Some(Op::CompleteUpload), 0).await);
            world.sleep(Duration::from_secs(1)).await;
            upload(&world, "0", 0);
            upload(&world, "1", 100);
            finish(&world).await;
            assert_eq!(bundled(&world), Vec::from_iter([0].into_iter().chain(0..files).chain([100])));
        });
    }
}

#[test]
fn a_listing_is_dropped_once_another_run_has_committed() {
    play(async |world: World| {
        world.s3.create_bucket("ingest", false);
        let write = |number: usize| world.s3.write(&at(&format!("in/{number}")), number.to_string());
        let options = Options {
            manifests: false,
            moves: None,
            max_files: Some(1),
            bundles_in_a_commit: 1,
            ..options()
        };
        write(0);
        write(1);
        let slow = start(&world, options.clone());
        let mut to_freeze = Some(slow.clone());
        world.inject(move |request| {
            to_freeze.take_if(|_| request.op == Op::Delete)?.freeze(Duration::from_secs(600));
            None
        });
        world.sleep(Duration::from_secs(100)).await;
        start(&world, options.clone()).await.unwrap();
        // The slow run's listing shows these very bytes, with the time of an upload that is bundled already.
        write(1);
        slow.await.unwrap();
        start(&world, options).await.unwrap();
        assert_eq!(bundled(&world), [0, 1, 1]);
    });
}

#[test]
fn a_lost_bundle_stops_the_job_until_it_is_repaired() {
    for remedy in [Remedy::Redo, Remedy::Accept] {
        play(async move |world: World| {
            world.s3.create_bucket("ingest", false);
            upload(&world, "a", 0);
            if remedy == Remedy::Redo {
                die_before(&world, Some(Op::CompleteUpload), 0).await;
                world.s3.uploads().iter().for_each(|(id, _)| world.s3.abort_upload(id));
            } else {
                // MinIO forgets a completed upload at once, and S3 after a while.
                world.s3.flavor.set(Flavor::Minio);
                die_before(&world, Some(Op::Delete), 0).await;
                keys(&world, "out/").iter().for_each(|key| world.s3.remove(&at(key)));
            }

            let error = start(&world, options()).await.error().cloned().unwrap();
            assert_eq!(error.kind, ErrorKind::Stopped);
            assert!(error.message.contains("millrace repair bundle s3://ingest/in/"), "{error}");
            let lost =
                world.spawn("look", async |context| bundle::diagnose(context, &options().source).await);
            assert_eq!(lost.await.unwrap()[0].inputs_in_place, 2);

            let repair = async move |context: &_| bundle::repair(context, &options().source, remedy).await;
            world.spawn("repair", repair).await.unwrap();
            finish(&world).await;
            assert_eq!(bundled(&world), [0]);
            assert_eq!((keys(&world, "in/").len(), keys(&world, "loaded/").len()), (0, 1));
        });
    }
}

#[test]
fn a_run_commits_what_it_has_at_its_deadline() {
    play(async |world: World| {
        world.s3.create_bucket("ingest", false);
        (0..1000).for_each(|number| upload(&world, &number.to_string(), number * 5));
        let run = world
            .spawn_on(Setup::default(), "bundle", async |context| bundle::run(context, &options()).await);
        let stopping = run.clone();
        world.inject(move |request| {
            (request.op == Op::Get && request.target == "in/500.csv").then(|| stopping.stop());
            None
        });
        assert!(run.await.report.unfinished);
        assert!((1..1000).contains(&bundled(&world).len()));
        finish(&world).await;
        assert_eq!(bundled(&world), Vec::from_iter((0..1000).map(|number| number * 5)));
    });
}
