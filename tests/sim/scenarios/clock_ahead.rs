//! A run whose clock was far ahead has left its time in roll's state.

use millrace_engine::{Location, log::Retention, roll};
use millrace_sim::{Setup, kafka::Message, play};
use serde_json::{Value, json};

#[test]
fn the_next_run_ends_and_marks_nothing_early() {
    play(async |world| {
        world.s3.create_bucket("lake", false);
        world.kafka.create_topic("t", 1, Retention::ClusterDefault);
        world.kafka.append("t", 0, Message::new("record"));
        let roll = || {
            let options = roll::Options::new("t".parse().unwrap(), roll::Layout::new("s3://lake/out/%Y/"));
            world.spawn_on(Setup::default(), "roll", async move |context| roll::run(context, &options).await)
        };
        roll().await.unwrap();

        let at = Location::new("lake", "_millrace/roll/t/t.json");
        let mut state: Value = serde_json::from_slice(&world.s3.read(&at).unwrap()).unwrap();
        state["progress"]["partitions"][0]["caught_up"] = json!(world.now() * 2);
        world.s3.write(&at, state.to_string());
        assert!(roll().await.finished());
        assert_eq!(world.s3.objects(&Location::new("lake", "out/")).len(), 1);
    });
}
