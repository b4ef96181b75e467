//! The shared commit, under the smallest job that can use it: one that writes each number once.

use futures::stream;
use millrace_engine::{
    Context, Location, Result,
    commit::{Decision, Journal, Pending, stage},
    store::{Download, ObjectInfo, Pin},
};
use millrace_sim::{World, assert_repeatable, campaign, sweep};

use crate::records::is_stopped;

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
    campaign(1000, counting);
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

/// Like bundle, this job keeps no progress, so its state has the same content after every commit.
async fn move_input(context: &Context) -> Result<()> {
    let mut journal = Journal::<(), ObjectInfo>::open(context, at("state"), "move".into()).await?;
    let delete = async |pending: &Pending<ObjectInfo>| match context
        .store
        .delete(std::slice::from_ref(&pending.work))
        .await?
        .pop()
    {
        Some((_, error)) => Err(error),
        None => Ok(()),
    };
    journal.settle(delete).await?;
    if let Some(input) = context.store.list(&at("in/"), true, None).await?.objects.pop() {
        let content = stream::iter([Ok(input.location.key.clone().into())]);
        let uploads = vec![stage(context, at(&format!("out/{}", context.token())), content).await?];
        let _ = journal.decide((), Some(Pending { uploads, work: input })).await?;
    }
    journal.settle(delete).await
}

#[test]
fn equal_states() {
    campaign(200, async |world: World| {
        world.s3.create_bucket("lake", false);
        for number in 0..6 {
            world.s3.write(&at(&format!("in/{number}")), "");
            world.spawn("move", move_input);
            world.sleep(world.dice.span(1, 20_000)).await;
        }
        world.settle().await;
        let mut moved: Vec<_> = world.s3.objects(&at("out/")).into_iter().map(|(_, body)| body).collect();
        moved.sort();
        assert!(moved.is_sorted_by(|one, next| one < next), "repeated: {moved:?}");
    });
}

/// A run that wakes to find its object published, cleared and consumed has no reason to stop.
#[test]
fn consumed_once_cleared() {
    campaign(200, async |world: World| {
        world.s3.create_bucket("lake", false);
        let mut runs = Vec::new();
        for _ in 0..4 {
            runs.push(world.spawn("count", count));
            world.sleep(world.dice.span(1, 20_000)).await;
            if world.s3.read(&at("state")).is_some_and(|state| state.ends_with(br#""pending":null}"#)) {
                world.s3.objects(&at("out/")).iter().for_each(|(object, _)| world.s3.remove(object));
            }
        }
        for run in runs {
            assert!(!is_stopped(&run.await), "a run has stopped");
        }
    });
}
