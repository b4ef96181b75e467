//! An operator removes something that fan's guarantee rests on, while runs are under way. fan repeats
//! nothing on its own, and after a repair it loses nothing.

use std::time::Duration;

use millrace_engine::{
    Context, Location,
    fan::{self, Remedy},
    log::{Mark, Retention},
};
use millrace_sim::{Fault, Op, World, campaign, kafka::Message};
use serde_json::json;

use super::{CURSORS, Fan, POINTERS, TOPIC};
use crate::records::{assert_none_lost, assert_none_repeated, finish, is_stopped};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    PointerTopic,
    /// To retention.
    OldPointers,
    CursorTopic,
    /// With the consumer group's copy of the position.
    CursorTopicAndGroup,
    Claims,
    /// Then all is owed to the new topic of that name.
    TargetTopic,
    PointersCompacted,
}

impl Loss {
    fn inflict(self, world: &World) {
        world.note(format_args!("the operator causes {self:?}"));
        let (kafka, s3) = (&world.kafka, &world.s3);
        match self {
            Loss::PointerTopic => kafka.delete_topic(POINTERS),
            Loss::OldPointers => {
                for lane in kafka.topic(POINTERS).map_or(Vec::new(), |topic| topic.all_partitions()) {
                    let stable = kafka.offset(POINTERS, lane, Mark::Stable).unwrap();
                    kafka.expire(POINTERS, lane, world.dice.number(0..=stable as u64) as i64);
                }
            }
            Loss::CursorTopic => kafka.delete_topic(CURSORS),
            Loss::CursorTopicAndGroup => (kafka.delete_topic(CURSORS), kafka.expire_groups()).0,
            Loss::Claims => {
                s3.objects(&Location::default_state("landing")).iter().for_each(|it| s3.remove(&it.0))
            }
            Loss::TargetTopic => kafka.delete_topic(TOPIC),
            Loss::PointersCompacted => kafka.configure(POINTERS, |config| config.compacted = true),
        }
    }

    /// Whether its remedy is one that warns of repeats.
    fn repair_may_repeat(self) -> bool {
        matches!(self, Loss::CursorTopic | Loss::CursorTopicAndGroup | Loss::Claims)
    }
}

async fn meddled_with(world: World, loss: Loss) {
    let fan = Fan::new(&world);
    // A first run that is still under way would make the folder anew, and so hide that it was deleted.
    if loss == Loss::Claims {
        world
            .spared(async {
                fan.start("backfill", async |context, fan| fan.backfill(context).await);
                world.settle().await;
            })
            .await;
    }
    fan.traffic(true, Fan::start_any).await;
    let at_rest = world.dice.one_in(3);
    if at_rest {
        world.settle().await;
    }
    fan.intact.set(false);
    loss.inflict(&world);
    for _ in 0..2 {
        fan.start_any();
        world.sleep(world.dice.span(10, 20_000)).await;
    }
    world.calm();
    world.settle().await;
    recover(&fan, loss).await;
}

/// Repairs and backfills until fan goes on, and checks the result.
async fn recover(fan: &Fan, loss: Loss) {
    let (world, this, mut repairs) = (&fan.world, fan.clone(), 0);
    let backfill = async move |context: &Context| this.backfill(context).await;
    let options = fan.options.clone();
    let repair = async move |context: &Context| {
        let faults = fan::diagnose(context, &options).await?;
        let Some(fault) = faults.first() else { return Ok(false) };
        let remedy = if fan::fits(Remedy::Accept, fault) { Remedy::Accept } else { Remedy::FromEarliest };
        fan::repair(context, &options, remedy).await.map(|_| true)
    };
    loop {
        if repairs == 0 || !loss.repair_may_repeat() {
            assert_none_repeated(&fan.landing.delivered());
        }
        // A compacted topic refuses pointers, which have no key, so there a backfill fails without stopping.
        let must_repair = loss == Loss::PointersCompacted && repairs == 0;
        if !must_repair && !is_stopped(&finish(world, "backfill", backfill.clone()).await) {
            break;
        }
        repairs += 1;
        assert!(repairs <= 8, "repairs do not get fan going");
        assert!(
            finish(world, "repair", repair.clone()).await.unwrap(),
            "fan stops, and repair finds no fault"
        );
    }
    if repairs == 0 || !loss.repair_may_repeat() {
        assert_none_repeated(&fan.landing.delivered());
    }
    assert_none_lost(&fan.landing.delivered(), fan.landing.all_records());
}

/// A fan with one object in one lane, and a run that meets `fault` at its first such request.
fn held_up(world: &World, op: Op, topic: &'static str, fault: Fault) -> Fan {
    world.calm();
    let mut fan = Fan::new(world);
    (fan.options.target.lanes, fan.options.takeover) = (1, Duration::from_millis(200));
    fan.landing.arrive(true);
    fan.intact.set(false);
    let mut fault = Some(fault);
    world.inject(move |request| fault.take_if(|_| request.op == op && request.target == topic));
    fan.start("backfill", async |context, fan| fan.backfill(context).await);
    fan
}

#[test]
fn records_land_in_the_successor_of_their_topic() {
    campaign(40, async |world: World| {
        let fan = held_up(&world, Op::Produce, TOPIC, Fault::Slow);
        world.sleep(Duration::from_secs(3)).await;
        world.kafka.delete_topic(TOPIC);
        world.kafka.create_topic(TOPIC, 3, Retention::ClusterDefault);
        world.settle().await;
        recover(&fan, Loss::TargetTopic).await;
    });
}

#[test]
fn pointers_come_from_the_successor_of_their_topic() {
    campaign(200, async |world: World| {
        let fan = held_up(&world, Op::Fetch, POINTERS, Fault::Frozen);
        world.sleep(Duration::from_secs(3)).await;
        fan.drain().await;
        world.kafka.delete_topic(POINTERS);
        world.kafka.create_topic(POINTERS, 1, Retention::Unlimited);
        fan.announce(fan.landing.arrive(true));
        world.settle().await;
        recover(&fan, Loss::PointerTopic).await;
    });
}

/// The owner of an object dies. A duplicate is passed, and its claim's first copy lands once all claims are gone.
#[test]
fn a_late_claim_lands_in_an_emptied_folder() {
    campaign(40, async |world: World| {
        world.calm();
        let mut fan = Fan::new(&world);
        (fan.options.target.lanes, fan.options.takeover) = (2, Duration::from_millis(200));
        fan.intact.set(false);
        let number = fan.landing.arrive(true);
        let object = fan.landing.contents.borrow()[number].info.clone();
        let pointer = json!({"bucket": "landing", "path": object.location.key, "etag": object.etag});
        world.kafka.create_topic(POINTERS, 2, Retention::Unlimited);
        let strikes =
            [(Op::Get, object.location.key, Fault::Killed), (Op::Put, "claims/".into(), Fault::Overtaken)];
        for (lane, (op, target, fault)) in (0..).zip(strikes) {
            world.kafka.append(POINTERS, lane, Message::new(pointer.to_string()));
            let (mut fault, options) = (Some(fault), fan.options.clone());
            world.inject(move |request| {
                fault.take_if(|_| request.op == op && request.target.contains(&target))
            });
            world.spawn("fan", async move |it| fan::deliver_lanes(it, &options, &[(lane, 1)]).await).await;
        }
        Loss::Claims.inflict(&world);
        world.settle().await;
        recover(&fan, Loss::Claims).await;
    });
}

macro_rules! losses {
    ($($name:ident: $loss:ident,)*) => {$(
        #[test]
        fn $name() {
            campaign(60, async |world| meddled_with(world, Loss::$loss).await);
        }
    )*};
}

losses! {
    pointer_topic_deleted: PointerTopic,
    old_pointers_deleted: OldPointers,
    cursor_topic_deleted: CursorTopic,
    cursor_topic_and_group_deleted: CursorTopicAndGroup,
    claims_deleted: Claims,
    target_topic_deleted: TargetTopic,
    pointers_compacted: PointersCompacted,
}
