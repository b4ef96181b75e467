//! A broker that is cut off from the controller goes on answering reads of partitions that it has lost.

use std::time::Duration;

use millrace_engine::{
    Location,
    fan::{self, Options, Target},
};
use millrace_sim::{Outcome, Setup, World, play};

async fn deliver(world: &World, name: &str) -> Outcome {
    world.s3.write(&Location::new("landing", name), name.to_owned());
    let target = Target { partitions: 1, lanes: 1, ..Target::new("orders") };
    let options = Options { source: Some(Location::new("landing", name)), ..Options::new(target) };
    world.spawn_on(Setup::default(), name, async move |context| fan::run(context, &options).await).await
}

#[test]
fn an_old_cursor_repeats_nothing() {
    // The reader finds the true leader while the old cursor is in use, or long after.
    for millis in (0..2_000).step_by(20).chain([60_000]) {
        play(async move |world| {
            world.s3.create_bucket("landing", false);
            deliver(&world, "a").await.unwrap();
            let old = world.kafka.replica("orders.cursors");
            deliver(&world, "b").await.unwrap();

            world.kafka.read_from("orders.cursors", Some(old));
            world.after(Duration::from_millis(millis), |world| world.kafka.read_from("orders.cursors", None));
            assert!(deliver(&world, "c").await.finished());
            let delivered = world.kafka.committed("orders");
            assert_eq!(delivered.iter().map(|it| it.text()).collect::<Vec<_>>(), ["a", "b", "c"]);
        });
    }
}
