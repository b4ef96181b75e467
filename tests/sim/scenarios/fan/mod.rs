//! fan: each record of each announced object is delivered once and in order, or is a dead letter.

mod landing;
mod operator;

use std::{cell::Cell, rc::Rc, time::Duration};

use landing::Landing;
use millrace_engine::{
    Context, ErrorKind, Location, Result,
    fan::{self, Options, Target},
    log::{Mark, Retention},
};
use millrace_sim::{Fault, Setup, World, assert_repeatable, campaign, kafka::Message, sweep};
use serde_json::{Value, json};

use crate::records::{assert_none_lost, assert_none_repeated, finish, is_stopped};

const TOPIC: &str = "orders";
const POINTERS: &str = "orders.pointers";
const CURSORS: &str = "orders.cursors";
const DEAD_LETTERS: &str = "orders.dead-letters";

#[derive(Clone)]
struct Fan {
    world: World,
    landing: Rc<Landing>,
    options: Options,
    /// Records of the pointer topic that are no pointers.
    junk: Rc<Cell<usize>>,
    /// No operator has removed anything, so no run may stop, and each that succeeds is checked.
    intact: Rc<Cell<bool>>,
}

impl Fan {
    fn new(world: &World) -> Fan {
        let (dice, landing) = (&world.dice, Landing::new(world));
        let mut target = Target::new(TOPIC);
        (target.partitions, target.lanes) = (dice.pick(&[1, 3]), dice.pick(&[1, 1, 2, 5]));
        target.lane_share = dice.pick(&[0, target.lane_share]);
        target.handling.max_record_size = Some(landing.max_record_size as u64);
        let options = Options {
            takeover: Duration::from_millis(dice.pick(&[200, 2_000, 15_000])),
            whole_object_size: landing.whole_object_size,
            ..Options::new(target)
        };
        let (junk, intact) = (Rc::default(), Rc::new(Cell::new(true)));
        Fan { world: world.clone(), landing: Rc::new(landing), options, junk, intact }
    }

    /// As any client may: to any lane, with or without the ETag, in a transaction or not.
    fn announce(&self, number: usize) {
        let Fan { world, landing, options, .. } = self;
        let (dice, kafka) = (&world.dice, &world.kafka);
        if self.intact.get() {
            kafka.create_topic(POINTERS, options.target.lanes, Retention::Unlimited);
        }
        let Some(pointers) = kafka.topic(POINTERS) else { return };
        let lane = dice.size(0..pointers.partitions as usize) as i32;
        let content = &mut landing.contents.borrow_mut()[number];
        let mut pointer = json!({"bucket": "landing", "path": content.info.location.key});
        if dice.one_in(3) {
            content.named_at.get_or_insert(world.now());
        } else {
            (pointer["etag"], pointer["version"]) = (json!(content.info.etag), json!(content.info.version));
            content.pinned_at.get_or_insert(world.now());
        }
        world.note(format_args!("lane {lane} gets {pointer}"));
        let client = format!("client-{}", dice.number(..));
        if dice.one_in(6) {
            kafka.append_in(&client, POINTERS, lane, Message::new("aborted"));
            world.in_flight(dice.span(1, 20_000), move |world| world.kafka.end_transaction(&client, false));
        }
        kafka.append(POINTERS, lane, Message::new(pointer.to_string()));
        if dice.one_in(12) {
            kafka.append(POINTERS, lane, Message::new("junk"));
            self.junk.update(|count| count + 1);
        }
    }

    fn any_content(&self) -> usize {
        self.world.dice.size(0..self.landing.contents.borrow().len())
    }

    fn mishap(&self) {
        let Fan { world, landing, .. } = self;
        let at = landing.contents.borrow()[self.any_content()].info.location.clone();
        match world.dice.number(0..4) {
            0 => world.kafka.compact(CURSORS),
            1 => world.kafka.expire_groups(),
            2 => (landing.disturb(&at), world.s3.remove(&at)).0,
            _ => (landing.disturb(&at), world.s3.set_archived(&at, true)).0,
        }
    }

    /// Starts a run, and checks what its success promises at the moment that it returns.
    fn start(&self, name: &str, job: impl AsyncFnOnce(&Context, &Fan) -> Result<()> + 'static) {
        let (this, began) = (self.clone(), self.world.now());
        let lanes = 0..self.options.target.lanes;
        let ends: Vec<_> =
            lanes.map(|lane| self.world.kafka.offset(POINTERS, lane, Mark::End).unwrap_or(0)).collect();
        self.world.spawn(name, async move |context| {
            let outcome = job(context, &this).await;
            match &outcome {
                _ if !this.intact.get() => {}
                Ok(()) if !context.report().unfinished => this.check_success(began, &ends),
                Err(error) => assert_ne!(error.kind, ErrorKind::Stopped, "{error}"),
                Ok(()) => {}
            }
            outcome
        });
    }

    fn check_success(&self, began: i64, ends: &[i64]) {
        let cursors = self.world.kafka.committed(CURSORS);
        for (lane, end) in (0..).zip(ends) {
            let cursor =
                cursors.iter().rfind(|it| it.partition == lane && it.key.as_deref() == Some(b"cursor"));
            let next =
                cursor.and_then(|it| serde_json::from_str::<Value>(it.text()).unwrap()["next"].as_i64());
            assert!(next.unwrap_or(0) >= *end, "early success: lane {lane} is at {next:?}, not {end}");
        }
        // With more lanes, an object's owner can be a pointer that came after the run began.
        self.landing.check(if ends.len() == 1 { began } else { 0 });
    }

    async fn backfill(&self, context: &Context) -> Result<()> {
        let (known, began) = (self.landing.contents.borrow().len(), self.world.now());
        fan::run(context, &Options { source: Some(Landing::source()), ..self.options.clone() }).await?;
        if !context.report().unfinished {
            self.landing.listed(known, began);
        }
        Ok(())
    }

    fn start_any(&self) {
        match self.world.dice.number(0..5) {
            0 => self.start("backfill", async |context, fan| fan.backfill(context).await),
            1 => {
                let notices = [(); 2].map(|()| self.landing.contents.borrow()[self.any_content()].notice());
                self.start("notified", async move |context, fan| {
                    fan::deliver_notified(context, &fan.options, &notices).await
                });
            }
            _ => self.start("fan", async |context, fan| fan::run(context, &fan.options).await),
        }
    }

    /// Objects arrive and are announced, while `start_run` is called again and again.
    async fn traffic(&self, flawless: bool, start_run: impl Fn(&Fan)) {
        let dice = &self.world.dice;
        for _ in 0..dice.size(2..6) {
            for _ in 0..dice.size(1..4) {
                self.announce(self.landing.arrive(flawless));
                if dice.one_in(2) {
                    self.announce(self.any_content());
                }
            }
            (0..dice.size(1..3)).for_each(|_| start_run(self));
            self.world.sleep(dice.span(10, 40_000)).await;
            if !flawless && dice.one_in(3) {
                self.mishap();
            }
        }
    }

    async fn drain(&self) -> bool {
        let options = self.options.clone();
        !is_stopped(&finish(&self.world, "fan", async move |context| fan::run(context, &options).await).await)
    }

    fn check_all(&self) {
        self.landing.check(i64::MAX);
        let letters = self.landing.letters();
        let for_junk = letters.iter().filter(|letter| letter["pointer"].is_null());
        assert_eq!(for_junk.count(), self.junk.get(), "each bad pointer has one dead letter");
    }
}

async fn overlapping_runs(world: World) {
    let fan = Fan::new(&world);
    fan.traffic(false, Fan::start_any).await;
    fan.landing.check(0);
    world.calm();
    assert!(fan.drain().await, "fan has stopped");
    world.settle().await;
    assert!(fan.drain().await, "fan has stopped");
    fan.check_all();
}

/// Lambda's Kafka mapping: it invokes fan for what is new in the lanes, and again until that succeeds.
async fn mapping(fan: Fan, closing: Rc<Cell<bool>>) {
    let world = &fan.world;
    let mut handled = vec![0; fan.options.target.lanes as usize];
    loop {
        let ends = |mark| (0..).zip(&handled).map(move |(lane, _)| world.kafka.offset(POINTERS, lane, mark));
        let goals: Vec<_> = (0..)
            .zip(ends(Mark::End))
            .filter_map(|(lane, end)| Some((lane, end.ok().filter(|end| *end > handled[lane as usize])?)))
            .collect();
        if goals.is_empty() && closing.get() {
            return;
        }
        if !goals.is_empty() {
            let work =
                if world.is_stormy() { world.dice.span(300, 30_000) } else { Duration::from_secs(800) };
            let setup = Setup { deadline: Some((work, Duration::from_secs(20))), ..world.setup() };
            let (options, event) = (fan.options.clone(), goals.clone());
            let run =
                world.spawn_on(setup, "fan", async move |it| fan::deliver_lanes(it, &options, &event).await);
            if let Some(Ok(())) = run.await.result {
                goals.into_iter().for_each(|(lane, goal)| handled[lane as usize] = goal);
            }
        }
        world.sleep(world.dice.span(200, 5_000)).await;
    }
}

/// Nothing but the mapping wakes fan, so a run that leaves work must also leave something to wake the next.
async fn woken_by_lambda(world: World) {
    let (fan, closing) = (Fan::new(&world), Rc::new(Cell::new(false)));
    world.background(mapping(fan.clone(), closing.clone()));
    fan.traffic(false, |_| ()).await;
    world.calm();
    closing.set(true);
    world.settle().await;
    fan.check_all();
}

/// Redrives overlap and die like any run, and deliver each record that can be delivered once.
async fn redriven(world: World) {
    let fan = Fan::new(&world);
    fan.traffic(false, Fan::start_any).await;
    world.settle().await;
    let mut options = fan.options.clone();
    options.target.handling.max_record_size = Some(500_000);
    let redrive = async move |context: &Context| fan::redrive(context, &options).await;
    for _ in 0..3 {
        world.spawn("redrive", redrive.clone());
        world.sleep(world.dice.span(10, 20_000)).await;
    }
    world.calm();
    world.settle().await;
    assert!(fan.drain().await, "fan has stopped");
    world.settle().await;
    finish(&world, "redrive", redrive).await.unwrap();

    let (delivered, contents) = (fan.landing.delivered(), fan.landing.contents.borrow());
    assert_none_repeated(&delivered);
    let readable = |(at, _): &(usize, u64)| !contents[*at].corrupt && !contents[*at].disturbed;
    assert_none_lost(&delivered, fan.landing.all_records().into_iter().filter(readable));
}

/// First runs that name different folders for the claims: one wins, and the others are refused.
async fn rival_folders(world: World) {
    let fan = Fan::new(&world);
    (0..3).for_each(|_| _ = fan.landing.arrive(true));
    for folder in ["_one/", "_two/", "_three/"] {
        let mut options = Options { source: Some(Landing::source()), ..fan.options.clone() };
        options.target.state = Some(Location::new("landing", folder));
        world.spawn("backfill", async move |context| fan::run(context, &options).await);
        world.sleep(world.dice.span(1, 3_000)).await;
    }
    world.settle().await;
    world.calm();
    world.kafka.compact(CURSORS);
    let this = fan.clone();
    finish(&world, "backfill", async move |context| this.backfill(context).await).await.unwrap();
    fan.check_all();
}

#[test]
fn random_faults() {
    campaign(400, overlapping_runs);
}

#[test]
fn each_fault_at_each_step() {
    sweep(1, async |world: World| {
        let mut fan = Fan::new(&world);
        fan.options.target.lanes = 1;
        (0..2).for_each(|_| fan.announce(fan.landing.arrive(true)));
        fan.start("backfill", async |context, fan| fan.backfill(context).await);
        world.sleep(Duration::from_secs(60)).await;
        world.calm();
        assert!(fan.drain().await, "fan has stopped");
        world.settle().await;
        fan.check_all();
    });
}

#[test]
fn on_lambda() {
    campaign(200, woken_by_lambda);
}

#[test]
fn redrive() {
    campaign(100, redriven);
}

#[test]
fn one_place_for_claims() {
    campaign(100, rival_folders);
}

#[test]
fn repeatable() {
    assert_repeatable(overlapping_runs);
}

#[test]
fn objects_denied() {
    campaign(20, async |world: World| {
        let fan = Fan::new(&world);
        world.inject(|request| request.target.ends_with(".log").then_some(Fault::Denied));
        fan.traffic(true, Fan::start_any).await;
        world.calm();
        world.settle().await;
        assert!(fan.drain().await, "fan has stopped");
        fan.check_all();
    });
}
