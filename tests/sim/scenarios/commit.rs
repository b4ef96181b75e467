//! The shared commit, under the smallest job that can use it: one that writes each number once.

use futures::stream;
use millrace_engine::{
    Context, Location, Result,
    commit::{Decision, Journal, Pending, stage},
    store::{Download, Pin},
};
use millrace_sim::{World, assert_repeatable, campaign, sweep};

const NUMBERS: u32 = 3;

fn at(key: &str) -> Location {
    Location::new("lake", key)
}

async fn count(context: &Context) -> Result<()> {
    let mut journal = Journal::<u32, ()>::open(context, at("state"), "count".into()).await?;
    loop {
        journal.settle(async |_| Ok(())).await?;
        let number = journal.progress().copied().unwrap_or(0);
        if number == NUMBERS || context.should_stop() {
            return Ok(());
        }
        let content = stream::iter([Ok(number.to_string().into())]);
        let uploads = vec![stage(context, at(&format!("out/{}", context.token())), content).await?];
        let pending = Pending { uploads: uploads.clone(), work: () };
        if journal.decide(number + 1, Some(pending)).await? == Decision::Superseded {
            journal.discard(&uploads).await;
        }
    }
}

async fn counting(world: World) {
    world.s3.create_bucket("lake", false);
    for _ in 0..world.dice.size(2..5) {
        world.spawn("count", count);
        world.sleep(world.dice.span(1, 20_000)).await;
    }
    world.calm();
    world.spawn("count", count).await.unwrap();
    world.settle().await;

    let mut written: Vec<_> = world.s3.changes(&at("out/")).into_iter().map(|change| change.after).collect();
    written.sort();
    assert_eq!(written, Vec::from_iter((0..NUMBERS).map(|number| Some(number.to_string().into()))));
}

#[test]
fn random_faults() {
    campaign(500, counting);
}

#[test]
fn each_fault_at_each_step() {
    sweep(2, counting);
}

#[test]
fn repeatable() {
    assert_repeatable(counting);
}

/// However its connection breaks, a download of an object that is being overwritten is one content, whole.
#[test]
fn downloads() {
    campaign(500, async |world: World| {
        world.s3.create_bucket("lake", false);
        world.s3.write(&at("a"), "the first content");
        world.after(world.dice.span(1, 2_000), |world| _ = world.s3.write(&at("a"), "THE SECOND CONTENT"));
        let run = world.spawn("download", async |context| {
            let read = async { Download::open(context, &at("a"), &Pin::default(), 0).await?.whole().await };
            read.await.map_err(|error| error.at(&at("a")))
        });
        if let Some(Ok(body)) = run.await.result {
            assert!(body == "the first content" || body == "THE SECOND CONTENT", "read {body:?}");
        }
    });
}
