//! All four jobs at once, each fed by the one before: split, fan, roll, and bundle over roll's objects.

use millrace_codec::Codec;
use millrace_engine::{
    Context, Location, bundle,
    log::Retention,
    roll::{self, Layout, Remedy, Topics},
};
use millrace_sim::{World, assert_repeatable, campaign};
use millrace_template::{Calendar, Purpose, Template};

use crate::{
    records::{assert_none_lost, assert_none_repeated, count, finish, is_stopped, published},
    split::{Split, TOPIC},
};

fn lake(key: &str) -> Location {
    Location::new("lake", key)
}

async fn chained(world: World) {
    let (split, dice) = (Split::new(&world, true), &world.dice);
    world.s3.create_bucket("lake", false);
    world.kafka.create_topic(TOPIC, 2, Retention::ClusterDefault);

    let layout = Layout { codec: dice.pick(&[Codec::None, Codec::Gzip]), ..Layout::new("s3://lake/small/") };
    let options = roll::Options::new(Topics::List(vec![TOPIC.into()]), layout);
    let roll = async move |context: &Context| roll::run(context, &options).await;
    let to = Template::parse("s3://lake/large/", Purpose::Bundles, Calendar::new("UTC").unwrap()).unwrap();
    let options = bundle::Options {
        manifests: false,
        ..bundle::Options::new(bundle::Source::new(&lake("small/"), None), to)
    };
    let bundle = async move |context: &Context| bundle::run(context, &options).await;

    for _ in 0..dice.size(2..5) {
        let pause = || world.sleep(dice.span(50, 20_000));
        world.spawn("split", split.job());
        pause().await;
        world.spawn("fan", split.fan(None));
        pause().await;
        world.spawn("roll", roll.clone());
        pause().await;
        (0..dice.size(1..3)).for_each(|_| _ = world.spawn("bundle", bundle.clone()));
    }
    world.calm();
    finish(&world, "split", split.job()).await.unwrap();
    finish(&world, "fan", split.fan(None)).await.unwrap();
    world.settle().await;
    // bundle may have consumed an object of a commit that roll did not live to clear.
    if is_stopped(&finish(&world, "roll", roll.clone()).await) {
        let job = roll::Job::new(Location::default_state("lake"), TOPIC, None);
        let accept = async move |context: &Context| roll::repair(context, &job, Remedy::Accept).await;
        finish(&world, "repair", accept).await.unwrap();
        finish(&world, "roll", roll).await.unwrap();
    }
    finish(&world, "bundle", bundle).await.unwrap();

    let bundled = count(published(&world, &lake("large/")).into_iter().flat_map(|(_, ids)| ids));
    assert_none_repeated(&bundled);
    assert_none_lost(&bundled, split.records());
    assert_eq!(world.s3.objects(&lake("small/")), []);
}

#[test]
fn random_faults() {
    campaign(200, chained);
}

#[test]
fn repeatable() {
    assert_repeatable(chained);
}
