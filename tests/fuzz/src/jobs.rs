//! Manifests, pointers and state, each read by its whole job in the simulation, so that what parses is
//! also acted on.

use std::{cell::RefCell, rc::Rc, time::Duration};

use millrace_codec::{Codec, CutAt, Reading};
use millrace_engine::{Filter, Location, bundle, fan, log::Retention, roll, split};
use millrace_sim::{Fault, Op, Outcome, Setup, World, kafka::Message, play};
use millrace_template::{Calendar, Purpose, Template};

#[derive(Clone, Copy)]
enum Job {
    Fan,
    Roll,
    Bundle,
    Split,
}

const JOBS: [Job; 4] = [Job::Fan, Job::Roll, Job::Bundle, Job::Split];
const CURSORS: &str = "topic.cursors";

fn at(key: &str) -> Location {
    Location::new("bucket", key)
}

fn furnish(world: &World) {
    for bucket in ["bucket", "other"] {
        world.s3.create_bucket(bucket, false);
        world.s3.write(&Location::new(bucket, "flagged/x"), "x");
    }
    world.s3.write(&at("in/a.csv"), "a,b\n1,2\n3,4\n5,6\n");
    world.s3.write(&at("in/a.csv.manifest"), "1\tflagged/x\n");
    world.kafka.create_topic("topic", 1, Retention::ClusterDefault);
    world.kafka.create_topic("topic.pointers", 1, Retention::Unlimited);
}

async fn run(world: &World, job: Job, source: Option<Location>) -> Outcome {
    let setup =
        Setup { deadline: Some((Duration::from_secs(60), Duration::from_secs(10))), ..Setup::default() };
    let target = fan::Target { state: Some(at("_millrace/")), ..fan::Target::new("topic") };
    let run = world.spawn_on(setup, "run", async move |context| match job {
        Job::Fan => fan::run(context, &fan::Options { source, ..fan::Options::new(target) }).await,
        Job::Roll => {
            let layout = roll::Layout { codec: Codec::None, ..roll::Layout::new("s3://bucket/out/%Y/") };
            roll::run(context, &roll::Options::new("topic".parse().unwrap(), layout)).await
        }
        Job::Bundle => {
            let to = Template::parse("s3://bucket/out/", Purpose::Bundles, Calendar::new("UTC").unwrap());
            let options = bundle::Options::new(bundle::Source::new(&at("in/"), None), to.unwrap());
            let moves =
                bundle::Moves { replace: "/flagged/".into(), with: "/loaded/".into(), within: vec![] };
            bundle::run(context, &bundle::Options { moves: Some(moves), ..options }).await
        }
        Job::Split => {
            let lines = CutAt { lines: Some(1), size: None };
            let cut =
                Some(split::Cut { to: at("out/"), at: lines, codec: None, reading: Reading::default() });
            let (source, filter) = (source.map(split::Source::S3), Filter::default());
            split::run(context, &split::Options { source, filter, cut, target: None, state: None }).await
        }
    });
    run.await
}

/// No manifest fails the job, loses a file, or reaches another bucket.
pub fn check_manifest(manifest: &[u8]) {
    let manifest = manifest.to_vec();
    play(async |world| {
        furnish(&world);
        world.s3.write(&at("in/a.csv.manifest"), manifest);
        run(&world, Job::Bundle, None).await.unwrap();
        assert!(world.s3.read(&Location::new("other", "flagged/x")).is_some());
        assert!(world.s3.read(&at("flagged/x")).is_some() != world.s3.read(&at("loaded/x")).is_some());
        assert_eq!(world.s3.objects(&at("out/")).len() + world.s3.read(&at("in/a.csv")).iter().len(), 1);
    });
}

pub fn manifest_seeds() -> Vec<Vec<u8>> {
    let texts = [
        "1\tflagged/x\n",
        "\u{feff}1\ts3://bucket/flagged/x\r\n\n2\ts3a://other/flagged/x\n3\t/flagged/../y",
    ];
    texts.map(Vec::from).into()
}

/// No pointer holds up the one behind it.
pub fn check_pointer(pointer: &[u8]) {
    let pointer = pointer.to_vec();
    play(async |world| {
        furnish(&world);
        world.s3.write(&at("behind"), "behind");
        world.kafka.append("topic.pointers", 0, Message::new(pointer));
        world.kafka.append("topic.pointers", 0, Message::new(r#"{"bucket":"bucket","path":"behind"}"#));
        let outcome = run(&world, Job::Fan, None).await;
        assert!(outcome.finished(), "{outcome:?}");
        assert!(outcome.report.records > 0);
    });
}

pub fn pointer_seeds() -> Vec<Vec<u8>> {
    let settings = [
        r#""etag":"\"e\"","version":"null","size":16,"replay":"r","series":"s""#,
        r#""format":"csv","key":"a","delimiter":",","skip-rows":1,"encoding":"utf-8","columns":["a","b"]"#,
        r#""source-headers":true,"max-record-size":1000,"format":"json""#,
        r#""redrive":[{"letter":"l","record":2}]"#,
    ];
    let flat = settings.map(|settings| format!(r#"{{"bucket":"bucket","path":"in/a.csv",{settings}}}"#));
    let others =
        [r#"{"s3":{"bucket":"bucket","path":"in/a.csv"}}"#, r#"{"continue":true}"#].map(String::from);
    flat.into_iter().chain(others).map(Vec::from).collect()
}

/// Leaves the job's documents as they are in the middle of a commit, and returns them. One without a
/// location is the cursor.
async fn interrupt(world: &World, job: Job) -> Vec<(Option<Location>, Vec<u8>)> {
    furnish(world);
    world.kafka.append("topic", 0, Message::new("record"));
    let mut commits = 0;
    world.inject(move |request| {
        commits += (request.op == Op::Commit) as u32;
        (request.op == Op::CompleteUpload || commits == 2).then_some(Fault::Killed)
    });
    run(world, job, Some(at("in/a.csv"))).await;
    world.inject(|_| None);
    let objects = world.s3.objects(&at("_millrace/")).into_iter().filter(|(_, bytes)| !bytes.is_empty());
    let cursor = world.kafka.topic(CURSORS).and_then(|_| world.kafka.committed(CURSORS).pop()?.value);
    objects.map(|(at, bytes)| (Some(at), bytes.into())).chain(cursor.map(|it| (None, it.into()))).collect()
}

/// A damaged state, claim, ledger or cursor may fail the run, but ends it.
pub fn check_state(input: &[u8]) {
    let [job, index, document @ ..] = input else { return };
    let (job, index, document) = (crate::pick(&JOBS, *job), *index as usize, document.to_vec());
    play(async move |world| {
        let documents = interrupt(&world, job).await;
        match &documents[index % documents.len()].0 {
            Some(location) => drop(world.s3.write(location, document)),
            None => {
                let cursor = Message { key: Some("cursor".into()), ..Message::new(document) };
                world.kafka.append(CURSORS, 0, cursor);
            }
        }
        run(&world, job, Some(at("in/a.csv"))).await;
    });
}

pub fn state_seeds() -> Vec<Vec<u8>> {
    let seeds = Rc::new(RefCell::new(Vec::new()));
    for (number, job) in (0..).zip(JOBS) {
        let seeds = seeds.clone();
        play(async move |world| {
            for (index, (_, document)) in (0..).zip(interrupt(&world, job).await) {
                seeds.borrow_mut().push([vec![number, index], document].concat());
            }
        });
    }
    seeds.take()
}
