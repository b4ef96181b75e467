//! roll's bounds on its state and its buffer.

use std::{collections::BTreeMap, time::Duration};

use millrace_codec::Codec;
use millrace_engine::{
    Location,
    log::Retention,
    roll::{self, Layout, Options},
};
use millrace_sim::{Dice, Setup, World, kafka::Message, play};

fn options(world: &World, to: &str) -> Options {
    world.s3.create_bucket("lake", false);
    world.kafka.create_topic("events", 1, Retention::ClusterDefault);
    let layout = Layout { time_field: Some("ts".into()), codec: Codec::None, ..Layout::new(to) };
    Options::new("events".parse().unwrap(), layout)
}

async fn run(world: &World, setup: Setup, options: &Options) {
    let options = options.clone();
    world.spawn_on(setup, "roll", async move |context| roll::run(context, &options).await).await.unwrap();
}

fn count(world: &World, prefix: &str, ending: &str) -> usize {
    let objects = world.s3.objects(&Location::new("lake", prefix));
    objects.iter().filter(|(location, _)| location.key.ends_with(ending)).count()
}

#[test]
fn folders_too_many_for_the_state_are_shelved_and_all_marked() {
    const FOLDERS: usize = 10_100;
    play(async |world| {
        let options = Options { uploads: 256, ..options(&world, "s3://lake/out/%{k}/%Y/") };
        for k in 0..FOLDERS {
            world.kafka.append("events", 0, Message::new(format!(r#"{{"ts":0,"k":{k}}}"#)));
        }
        world.kafka.append_in("open", "events", 0, Message::new("holds the markers back"));
        run(&world, Setup::default(), &options).await;
        assert_eq!((count(&world, "_millrace/", ".shelf"), count(&world, "out/", "_SUCCESS")), (1, 0));

        world.kafka.end_transaction("open", false);
        world.sleep(Duration::from_secs(5)).await;
        run(&world, Setup::default(), &options).await;
        assert_eq!((count(&world, "_millrace/", ".shelf"), count(&world, "out/", "_SUCCESS")), (0, FOLDERS));
    });
}

#[test]
fn any_limits_keep_each_path_whole_and_in_order() {
    for seed in 0..40 {
        play(async move |world| {
            let dice = Dice::new(seed);
            let options = Options {
                buffer_memory: dice.pick(&[1, 20_000, 2_000_000]),
                max_size: dice.pick(&[50_000, 3_000_000]),
                max_open_files: dice.pick(&[2, 100]),
                ..options(&world, "s3://lake/out/%{k}/")
            };
            let (paths, longest) = (dice.size(1..6), dice.pick(&[100, 5_000, 60_000]));
            let mut expected = BTreeMap::<String, Vec<u8>>::new();
            for number in 0..120 {
                let k = dice.size(0..paths).min(dice.size(0..paths));
                let line =
                    format!(r#"{{"k":{k},"ts":{number}}}{}"#, " ".repeat(dice.size(0..longest))) + "\n";
                expected.entry(format!("out/{k}")).or_default().extend(line.as_bytes());
                world.kafka.append("events", 0, Message::new(line));
            }
            run(&world, Setup { free_disk: dice.pick(&[0, 1 << 30, 1 << 30]), ..Setup::default() }, &options)
                .await;

            let mut written = BTreeMap::<String, Vec<u8>>::new();
            for (location, text) in world.s3.objects(&Location::new("lake", "out/")) {
                assert!(text.len() as u64 <= options.max_size + longest as u64 + 50, "seed {seed}");
                written.entry(location.key.rsplit_once('/').unwrap().0.into()).or_default().extend(text);
            }
            assert!(written == expected, "seed {seed}");
        });
    }
}
