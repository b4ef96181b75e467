//! roll: each committed record is in one visible object, and `_SUCCESS` tells the truth.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use millrace_codec::Codec;
use millrace_engine::{
    Context, ErrorKind, Location,
    log::{Mark, Retention},
    roll::{self, Fault, Job, Layout, Options, Remedy, Start, Topics},
};
use millrace_sim::{Outcome, World, assert_repeatable, campaign, kafka::Message, s3::Flavor, sweep};

use crate::records::{
    Id, assert_none_lost, assert_none_repeated, count, finish, id_in, ids_in_object, is_stopped, line,
    published,
};

const TOPIC: &str = "events";
const GROUP: &str = "millrace.roll.events";
const WINDOW: i64 = 120_000;
const GRACE: i64 = 20_000;

fn lake(key: &str) -> Location {
    Location::new("lake", key)
}

fn window_end(time: i64) -> i64 {
    time - time % WINDOW + WINDOW
}

fn folder_of(time: i64) -> Location {
    let minute = (time - time % WINDOW) / 60_000;
    lake(&format!(
        "out/202701{:02}/{:02}{:02}/",
        (minute / 1440 - World::START / 86_400_000) + 1,
        minute / 60 % 24,
        minute % 60
    ))
}

#[derive(Clone)]
struct Roll {
    world: World,
    options: Options,
    /// When each record was written, which for a late one is after its timestamp.
    written: Rc<RefCell<BTreeMap<Id, i64>>>,
    /// The furthest that any run's clock was ahead.
    skew: Rc<Cell<i64>>,
    intact: Rc<Cell<bool>>,
}

impl Roll {
    fn new(world: &World) -> Roll {
        let dice = &world.dice;
        world.s3.create_bucket("lake", dice.one_in(4));
        world.kafka.create_topic(TOPIC, dice.pick(&[1, 2, 3]), Retention::ClusterDefault);
        let layout = Layout {
            round: Some(Duration::from_millis(WINDOW as u64)),
            codec: dice.pick(&[Codec::None, Codec::None, Codec::Gzip]),
            ..Layout::new(
                dice.pick(&["s3://lake/out/%Y%m%d/%H%M/", "s3://lake/out/%Y%m%d/%H%M/%{@partition}/"]),
            )
        };
        let options = Options {
            grace: Duration::from_millis(GRACE as u64),
            max_size: dice.pick(&[20, 128 << 20]),
            max_open_files: dice.pick(&[1, 3, 1000]),
            uploads: dice.pick(&[1, 16]),
            ..Options::new(Topics::List(vec![TOPIC.into()]), layout)
        };
        let (written, skew) = Default::default();
        Roll { world: world.clone(), options, written, skew, intact: Rc::new(Cell::new(true)) }
    }

    /// Writes a few records: some late, and some in a transaction that stays open a while or aborts.
    fn produce(&self) {
        let (world, dice) = (&self.world, &self.world.dice);
        let partitions = world.kafka.topic(TOPIC).unwrap().all_partitions();
        let burst = self.written.borrow().len();
        let transaction = dice.one_in(3).then(|| format!("producer-{burst}"));
        for id in (1..=dice.number(1..6)).map(|number| (burst, number)) {
            let age = if dice.one_in(5) { dice.number(0..400_000) as i64 } else { 0 };
            let message = Message { timestamp: world.now() - age, ..Message::new(line(id, 0)) };
            match &transaction {
                Some(name) => world.kafka.append_in(name, TOPIC, dice.pick(&partitions), message),
                None => world.kafka.append(TOPIC, dice.pick(&partitions), message),
            };
            self.written.borrow_mut().insert(id, world.now());
        }
        if let Some(name) = transaction {
            let (open, commit) =
                (dice.pick(&[dice.span(1, 5_000), dice.span(60_000, 300_000)]), !dice.one_in(3));
            world.in_flight(open, move |world| world.kafka.end_transaction(&name, commit));
        }
    }

    fn start(&self) {
        let (world, dice, mut options) = (&self.world, &self.world.dice, self.options.clone());
        options.worker = dice.pick(&["1/1", "1/1", "1/2", "2/2", "3/3"]).parse().unwrap();
        options.interval = dice.one_in(3).then_some(Duration::from_secs(30));
        options.follow = world.is_stormy() && dice.one_in(8);
        let (setup, intact, follows) = (world.setup(), self.intact.clone(), options.follow);
        self.skew.update(|skew| skew.max(setup.skew));
        let run = world.spawn_on(setup, "roll", async move |context| {
            roll::run(context, &options).await.inspect_err(|error| {
                assert!(error.kind != ErrorKind::Stopped || !intact.get(), "{error}");
            })
        });
        if follows {
            world.after(dice.span(1_000, 60_000), move |_| run.stop());
        }
    }

    async fn traffic(&self) {
        let (world, dice) = (&self.world, &self.world.dice);
        for _ in 0..dice.size(2..6) {
            (0..dice.size(1..3)).for_each(|_| self.produce());
            (0..dice.size(1..4)).for_each(|_| self.start());
            world.sleep(dice.pick(&[dice.span(10, 5_000), dice.span(30_000, 200_000)])).await;
            if dice.one_in(12) {
                world.kafka.grow_topic(TOPIC, 4);
            }
        }
    }

    async fn drain(&self) -> Outcome {
        let options = self.options.clone();
        finish(&self.world, "roll", async move |context| roll::run(context, &options).await).await
    }

    fn archived(&self) -> BTreeMap<Id, u32> {
        count(published(&self.world, &lake("out/")).into_iter().flat_map(|(_, ids)| ids))
    }

    fn committed(&self) -> BTreeMap<Id, Message> {
        self.world.kafka.committed(TOPIC).into_iter().map(|message| (id_in(&message), message)).collect()
    }

    fn check_records(&self) {
        let (archived, committed) = (self.archived(), self.committed());
        assert_none_repeated(&archived);
        assert_none_lost(&archived, committed.keys().copied());
        for (at, ids) in published(&self.world, &lake("out/")) {
            for id in ids {
                let message = committed.get(&id).unwrap_or_else(|| panic!("{id:?} was never committed"));
                assert!(at.starts_with(&folder_of(message.timestamp)), "{id:?} does not belong in {at}");
            }
        }
    }

    /// No marker comes before a record that was on time, and in the end one follows each folder's last object.
    fn check_markers(&self) {
        let written = self.written.borrow();
        let mut folders = BTreeMap::<i64, Vec<Id>>::new();
        for (id, message) in self.committed() {
            folders.entry(window_end(message.timestamp)).or_default().push(id);
        }
        for (end, mut awaited) in folders {
            awaited.retain(|id| written[id] < end + GRACE - self.skew.get());
            let (folder, mut marked) = (folder_of(end - 1), false);
            for change in self.world.s3.changes(&folder) {
                marked = change.location == folder.join("_SUCCESS");
                let Some(body) = &change.after else { panic!("{} was withdrawn", change.location) };
                if marked {
                    assert!(awaited.is_empty(), "early marker: {folder} lacks {awaited:?}");
                    assert!(change.time >= end + GRACE - self.skew.get(), "early marker: {folder} is open");
                } else {
                    let ids = ids_in_object(&change.location, body);
                    awaited.retain(|id| !ids.contains(id));
                }
            }
            assert!(marked, "missing marker: {folder}");
        }
    }

    async fn finish_and_check(&self) {
        let world = &self.world;
        world.calm();
        self.drain().await.unwrap();
        world.settle().await;
        world.sleep(Duration::from_millis((self.skew.get() + WINDOW + GRACE) as u64)).await;
        let quiet = world.now() - GRACE - WINDOW;
        self.drain().await.unwrap();
        self.check_records();
        self.check_markers();
        assert!(
            world.s3.read(&folder_of(quiet).join("_SUCCESS")).is_some(),
            "missing marker: an empty window"
        );
    }

    /// Runs until the job finishes, and repairs it each time that it stops. Returns whether it did.
    async fn mend(&self, choose: fn(&Fault) -> Remedy) -> bool {
        let repair = async move |context: &Context| {
            let job = Job::new(Location::default_state("lake"), TOPIC, None);
            let fault = roll::diagnose(context, &job).await?.expect("roll stops, and repair finds no fault");
            roll::repair(context, &job, choose(&fault)).await
        };
        for repairs in 0..4 {
            if !is_stopped(&self.drain().await) {
                return repairs > 0;
            }
            finish(&self.world, "repair", repair).await.unwrap();
        }
        panic!("repairs do not get roll going");
    }

    /// Traffic, with the operator's `act` now and then, until all is at rest.
    async fn meddle(&self, times: usize, act: impl Fn(&World) + 'static) {
        let (world, intact) = (self.world.clone(), self.intact.clone());
        self.world.background(async move {
            for _ in 0..times {
                world.sleep(world.dice.span(20, 60_000)).await;
                world.note(format_args!("the operator acts"));
                intact.set(false);
                act(&world);
            }
        });
        self.traffic().await;
        self.world.calm();
        self.world.settle().await;
    }

    /// A first run, which leaves the state and the group's copy of it.
    async fn establish(&self) {
        self.produce();
        self.world.spared(self.drain()).await.unwrap();
    }
}

async fn overlapping_runs(world: World) {
    let roll = Roll::new(&world);
    roll.traffic().await;
    roll.finish_and_check().await;
}

#[test]
fn random_faults() {
    campaign(400, overlapping_runs);
}

#[test]
fn each_fault_at_each_step() {
    sweep(1, async |world: World| {
        let roll = Roll::new(&world);
        for _ in 0..2 {
            roll.produce();
            let options = roll.options.clone();
            world.spawn("roll", async move |context| roll::run(context, &options).await);
            world.sleep(Duration::from_secs(150)).await;
        }
        roll.finish_and_check().await;
    });
}

#[test]
fn repeatable() {
    assert_repeatable(overlapping_runs);
}

#[test]
fn staged_uploads_aborted() {
    campaign(150, async |world: World| {
        let roll = Roll::new(&world);
        roll.meddle(6, |world| world.s3.uploads().iter().for_each(|(id, _)| world.s3.abort_upload(id))).await;
        roll.mend(|_| Remedy::Redo).await;
        roll.finish_and_check().await;
    });
}

#[test]
fn objects_consumed_at_once() {
    campaign(100, async |world: World| {
        let roll = Roll::new(&world);
        let consume =
            |world: &World| world.s3.objects(&lake("out/")).iter().for_each(|it| world.s3.remove(&it.0));
        roll.meddle(6, consume).await;
        roll.mend(|_| Remedy::Accept).await;
        roll.check_records();
    });
}

#[test]
fn state_deleted() {
    campaign(150, async |world: World| {
        // MinIO lets a run that is under way write its old state back.
        world.s3.flavor.set(Flavor::Aws);
        let roll = Roll::new(&world);
        roll.establish().await;
        let state = Location::default_state("lake");
        roll.meddle(1, move |world| world.s3.objects(&state).iter().for_each(|it| world.s3.remove(&it.0)))
            .await;
        assert!(is_stopped(&roll.drain().await), "roll goes on without its state");
        assert_none_repeated(&roll.archived());
        let partitions = world.kafka.topic(TOPIC).unwrap().all_partitions();
        match partitions.iter().all(|at| world.kafka.group_offset(GROUP, TOPIC, *at).is_some()) {
            true => roll.mend(|_| Remedy::FromGroup).await,
            false => roll.mend(|_| Remedy::From(Start::Earliest)).await,
        };
        assert_none_lost(&roll.archived(), roll.committed().into_keys());
    });
}

#[test]
fn topic_created_again() {
    campaign(100, async |world: World| {
        let roll = Roll::new(&world);
        roll.establish().await;
        let producer = roll.clone();
        roll.meddle(1, move |world| {
            world.kafka.delete_topic(TOPIC);
            world.kafka.create_topic(TOPIC, 3, Retention::ClusterDefault);
            (0..10).for_each(|_| producer.produce());
        })
        .await;
        assert!(roll.mend(|_| Remedy::From(Start::Earliest)).await, "roll goes on in another topic");
        assert_none_repeated(&roll.archived());
        assert_none_lost(&roll.archived(), roll.committed().into_keys());
    });
}

#[test]
fn retention_overtakes() {
    campaign(100, async |world: World| {
        let roll = Roll::new(&world);
        roll.establish().await;
        roll.meddle(2, |world| {
            world.kafka.expire(TOPIC, 0, world.kafka.offset(TOPIC, 0, Mark::Stable).unwrap())
        })
        .await;
        let stopped = roll.mend(|_| Remedy::From(Start::Earliest)).await;
        let start = world.kafka.offset(TOPIC, 0, Mark::Start).unwrap();
        let owed =
            roll.committed().into_iter().filter(|(_, it)| !stopped || it.partition > 0 || it.offset >= start);
        assert_none_repeated(&roll.archived());
        assert_none_lost(&roll.archived(), owed.map(|(id, _)| id));
    });
}
