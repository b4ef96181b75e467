//! The shared commit, under the smallest job that can use it: one that writes each number once.

use futures::stream;
use millrace_engine::{
    Context, Location, Result,
    commit::{Decision, Journal, Pending, stage},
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
