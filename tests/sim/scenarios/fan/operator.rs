//! An operator removes something that fan's guarantee rests on, while runs are under way. fan repeats
//! nothing on its own, and after a repair it loses nothing.

use millrace_engine::{
    Context, Location,
    fan::{self, Remedy},
    log::Mark,
};
use millrace_sim::{World, campaign};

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
    while loss == Loss::Claims && world.kafka.committed(CURSORS).is_empty() {
        fan.start("backfill", async |context, fan| fan.backfill(context).await);
        world.settle().await;
    }
    fan.traffic(true, Fan::start_any).await;
    fan.intact.set(false);
    loss.inflict(&world);
    for _ in 0..2 {
        fan.start_any();
        world.sleep(world.dice.span(10, 20_000)).await;
    }
    world.calm();
    world.settle().await;

    let (this, mut repairs) = (fan.clone(), 0);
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
        if !must_repair && !is_stopped(&finish(&world, "backfill", backfill.clone()).await) {
            break;
        }
        repairs += 1;
        assert!(repairs <= 8, "repairs do not get fan going");
        assert!(
            finish(&world, "repair", repair.clone()).await.unwrap(),
            "fan stops, and repair finds no fault"
        );
    }
    if repairs == 0 || !loss.repair_may_repeat() {
        assert_none_repeated(&fan.landing.delivered());
    }
    assert_none_lost(&fan.landing.delivered(), fan.landing.all_records());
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
