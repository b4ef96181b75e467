//! What a release has stored opens in every later one.
//!
//! Each folder in `tests/fixtures/stored` holds what one release left behind when its jobs were killed
//! halfway. Today's code has to finish those jobs. `SIM_RECORD=<new folder>` records today's.

use std::{cell::RefCell, collections::BTreeSet, env, fs, path::Path, rc::Rc, time::Duration};

use bytes::Bytes;
use millrace_codec::{Codec, CutAt, Reading};
use millrace_engine::{
    Filter, Job, Location, bundle, fan,
    log::Retention,
    roll::{self, Format, Layout, Topics},
    split,
};
use millrace_sim::{Fault, Op, World, kafka::Message, play};
use millrace_template::{Calendar, Purpose, Template};
use serde_json::{Value, json};

use crate::records::{Id, id_of, line, published};

const TOPICS: [(&str, Retention); 5] = [
    ("orders", Retention::ClusterDefault),
    ("orders.pointers", Retention::Unlimited),
    ("orders.cursors", Retention::Compacted),
    ("orders.dead-letters", Retention::Unlimited),
    ("events", Retention::ClusterDefault),
];

fn at(key: &str) -> Location {
    Location::new("lake", key)
}

fn ids(content: usize, records: u64) -> Vec<Id> {
    (1..=records).map(|number| (content, number)).collect()
}

fn text(content: usize, records: u64) -> Vec<u8> {
    ids(content, records).into_iter().flat_map(|id| line(id, 0)).collect()
}

fn events() -> Vec<Message> {
    let event =
        |offset| Message { timestamp: World::START + offset, partition: 0, offset, ..Message::new("") };
    let headers = vec![("a".into(), Some(vec![255].into())), ("a".into(), None)];
    vec![
        Message { key: Some("key".into()), value: Some("0:1 é".into()), headers, ..event(0) },
        Message { key: Some(vec![0, 254].into()), value: Some(Bytes::from_static(b"0:2 \xff")), ..event(1) },
        Message { value: None, ..event(2) },
    ]
}

/// What was there before any job ran. The samples name its ETags and topic ids, so it must not change.
fn furnish(world: &World) {
    world.s3.create_bucket("lake", false);
    TOPICS.into_iter().for_each(|(name, retention)| world.kafka.create_topic(name, 1, retention));
    events().into_iter().for_each(|event| _ = world.kafka.append("events", 0, event));
    let row = |(content, number): Id, length| format!("{content}:{number} ,{}\n", "x".repeat(length));
    let table = |rows: Vec<String>| format!("id,text\n{}", rows.concat());
    world.s3.write(&at("fan/0.csv"), table(vec![row((0, 1), 1), row((0, 2), 350_000)]));
    world.s3.write(&at("fan/1.csv"), table(ids(1, 12).into_iter().map(|id| row(id, 300_000)).collect()));
    world.s3.write(&at("split/0.log"), text(0, 5));
    for content in 0..2 {
        world.s3.write(&at(&format!("bundle/{content}.log")), text(content, 2));
        world.s3.write(&at(&format!("bundle/{content}.log.manifest")), "");
    }
}

fn fan_options(source: &str, max_record_size: u64) -> fan::Options {
    let mut options = fan::Options::new(fan::Target::new("orders"));
    options.target.handling.max_record_size = Some(max_record_size);
    fan::Options { source: Some(at(source)), takeover: Duration::ZERO, whole_object_size: 0, ..options }
}

fn job(name: &str) -> Job {
    let roll = |format| {
        let layout = Layout { codec: Codec::None, format, ..Layout::new("s3://lake/out/%Y-%m-%d/") };
        Job::Roll(roll::Options::new(Topics::List(vec!["events".into()]), layout))
    };
    match name {
        "fan" => Job::Fan(fan_options("fan/", 320_000)),
        "roll" => roll(Format::Lines),
        "envelope" => roll(Format::Envelope),
        "split" => {
            let lines = CutAt { lines: Some(2), size: None };
            let cut =
                Some(split::Cut { to: at("out/"), at: lines, codec: None, reading: Reading::default() });
            let source = Some(split::Source::S3(at("split/")));
            Job::Split(split::Options { source, filter: Filter::default(), cut, target: None, state: None })
        }
        _ => {
            let to =
                Template::parse("s3://lake/out/", Purpose::Bundles, Calendar::new("UTC").unwrap()).unwrap();
            Job::Bundle(bundle::Options::new(bundle::Source::new(&at("bundle/"), None), to))
        }
    }
}

async fn run(world: &World, job: Job) -> millrace_sim::Outcome {
    world.spawn("job", async move |context| job.run(context).await).await
}

/// Kills fan inside an object, and the others between deciding and publishing.
async fn interrupt(world: &World, name: &'static str) -> Value {
    let seen = world.clone();
    world.inject(move |request| match request.op {
        Op::CompleteUpload if name != "envelope" => Some(Fault::Killed),
        Op::Body | Op::Produce if request.target.ends_with(".csv") || request.target == "orders" => {
            Some(Fault::Slow)
        }
        _ => {
            let cursor: Value =
                serde_json::from_str(seen.kafka.committed("orders.cursors").pop()?.text()).ok()?;
            (cursor["next"] == 1 && cursor["inside"].is_object()).then_some(Fault::Killed)
        }
    });
    assert_eq!(run(world, job(name)).await.result.is_some(), name == "envelope");
    world.settle().await;

    let utf8 = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let objects = [at("_millrace/"), at("out/")].into_iter().flat_map(|prefix| world.s3.objects(&prefix));
    let objects = objects.map(|(at, body)| json!({"key": at.key, "body": utf8(&body)}));
    let uploads = world.s3.uploads().into_iter();
    let uploads =
        uploads.map(|(id, at)| json!({"key": at.key, "id": id, "hex": hex::encode(world.s3.staged(&id))}));
    let records = TOPICS[..4].iter().flat_map(|(topic, _)| {
        world.kafka.committed(topic).into_iter().map(move |record| {
            let value = if *topic == "orders" { &record.text()[..13] } else { record.text() };
            json!({"topic": topic, "key": record.key.as_deref().map(utf8), "value": value})
        })
    });
    json!({"objects": Value::from_iter(objects), "uploads": Value::from_iter(uploads), "records": Value::from_iter(records)})
}

fn restore(world: &World, sample: &Value) {
    let each = |kind: &str| sample[kind].as_array().unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    for object in each("objects") {
        world.s3.write(&at(&text(&object["key"])), text(&object["body"]));
    }
    for upload in each("uploads") {
        let body = hex::decode(text(&upload["hex"])).unwrap();
        world.s3.stage(&text(&upload["id"]), &at(&text(&upload["key"])), body.into());
    }
    for record in each("records") {
        let key = record["key"].as_str().map(|key| key.to_owned().into());
        world.kafka.append(
            &text(&record["topic"]),
            0,
            Message { key, ..Message::new(text(&record["value"])) },
        );
    }
}

async fn resume(world: &World, name: &str) {
    let report = run(world, job(name)).await;
    let written = || Vec::from_iter(published(world, &at("out/")).into_iter().flat_map(|(_, ids)| ids));
    report.clone().unwrap();
    match name {
        "fan" => {
            assert!((1..12).contains(&report.report.records) && report.report.duplicates == 2);
            let options = fan_options("fan/", 400_000);
            world.spawn("redrive", async move |context| fan::redrive(context, &options).await).await.unwrap();
            let rows = world.kafka.committed("orders");
            let found: Vec<_> =
                rows.iter().map(|row| id_of(&row.text().as_bytes()[r#"{"id":""#.len()..])).collect();
            assert_eq!(found, [ids(0, 1), ids(1, 12), vec![(0, 2)]].concat());
            return;
        }
        "envelope" => {
            run(world, Job::Fan(fan_options("out/", 1000))).await.unwrap();
            assert_eq!(world.kafka.committed("orders"), events());
        }
        "roll" => assert_eq!(written(), ids(0, 2)),
        "split" => assert_eq!(BTreeSet::from_iter(written()), BTreeSet::from_iter(ids(0, 5))),
        _ => assert_eq!(
            (written(), world.s3.objects(&at("bundle/"))),
            ([ids(0, 2), ids(1, 2)].concat(), vec![])
        ),
    }
    assert_eq!(
        (report.report.objects, world.s3.uploads()),
        (0, vec![]),
        "the stored commit was not the one used"
    );
}

#[test]
fn every_release_can_be_resumed() {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/stored");
    for name in ["fan", "roll", "split", "bundle", "envelope"] {
        let samples = Rc::new(RefCell::new(Vec::new()));
        let todays = samples.clone();
        play(async move |world: World| {
            furnish(&world);
            let sample = interrupt(&world, name).await;
            todays.borrow_mut().push(format!("{sample:#}\n"));
        });
        let file = format!("{name}.json");
        if let Some(folder) = env::var_os("SIM_RECORD").map(|folder| releases.join(folder)) {
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(&file), &samples.borrow()[0]).unwrap();
        }
        let folders = fs::read_dir(&releases).unwrap().map(|folder| folder.unwrap().path());
        let stored = folders.map(|folder| fs::read_to_string(folder.join(&file)).unwrap());
        for sample in samples.take().into_iter().chain(stored) {
            play(async move |world: World| {
                furnish(&world);
                restore(&world, &serde_json::from_str(&sample).unwrap());
                resume(&world, name).await;
            });
        }
    }
}
