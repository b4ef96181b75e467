//! split: the pieces, in name order, hold the source's records once each, and so does the topic.

use std::time::Duration;

use millrace_codec::{CutAt, Reading};
use millrace_engine::{
    Context, Filter, Location, Result,
    fan::{self, Target},
    split::{self, Cut, Options, Remedy, Source, Splitter},
    store::ObjectInfo,
};
use millrace_sim::{World, assert_repeatable, campaign, sweep};

use crate::records::{
    Id, assert_in_order, assert_none_lost, assert_none_repeated, count, finish, gzip, id_in, is_stopped,
    line, published,
};

pub const TOPIC: &str = "orders";

fn landing(key: &str) -> Location {
    Location::new("landing", key)
}

pub struct Split {
    world: World,
    options: Options,
    sources: Vec<(ObjectInfo, Vec<Id>)>,
}

impl Split {
    pub fn new(world: &World, announces: bool) -> Split {
        let dice = &world.dice;
        world.s3.create_bucket("landing", dice.one_in(4));
        let sources = (0..dice.size(1..3)).map(|source| {
            let ids: Vec<Id> = (1..=dice.number(1..16)).map(|number| (source, number)).collect();
            let text: Vec<u8> = ids.iter().flat_map(|id| line(*id, 0)).collect();
            let (ending, body) = if dice.one_in(4) { (".gz", gzip(&text)) } else { ("", text) };
            (world.s3.write(&landing(&format!("in/{source}.log{ending}")), body), ids)
        });
        let at = CutAt { lines: Some(dice.number(1..5)), size: None };
        let options = Options {
            source: Some(Source::S3(landing("in/"))),
            filter: Filter::default(),
            cut: Some(Cut { to: landing("pieces/"), at, codec: None, reading: Reading::default() }),
            target: announces.then(|| Target {
                partitions: 2,
                lanes: 2,
                lane_share: 0,
                ..Target::new(TOPIC)
            }),
            state: None,
        };
        Split { world: world.clone(), options, sources: sources.collect() }
    }

    pub fn job(&self) -> impl AsyncFnOnce(&Context) -> Result<()> + Clone + use<> {
        let options = self.options.clone();
        async move |context| split::run(context, &options).await
    }

    /// With a source, it is a backfill that competes with split for the sources.
    pub fn fan(&self, source: Option<Location>) -> impl AsyncFnOnce(&Context) -> Result<()> + Clone + use<> {
        let target = self.options.target.clone().expect("this split announces");
        let options = fan::Options { source, takeover: Duration::from_secs(2), ..fan::Options::new(target) };
        async move |context| fan::run(context, &options).await
    }

    pub fn records(&self) -> impl Iterator<Item = Id> {
        self.sources.iter().flat_map(|(_, ids)| ids.iter().copied())
    }

    fn start(&self) {
        let (dice, options) = (&self.world.dice, self.options.clone());
        if dice.one_in(2) {
            self.world.spawn("split", self.job());
            return;
        }
        let notice = dice.pick(&self.sources).0.into();
        self.world.spawn("notified", async move |context| {
            let mut splitter = Splitter::new(context, &options, None);
            splitter.take_notified(&notice).await?;
            splitter.finish().await
        });
    }

    async fn traffic(&self, beside: impl Fn()) {
        for _ in 0..self.world.dice.size(2..6) {
            self.start();
            self.world.sleep(self.world.dice.span(1, 20_000)).await;
            beside();
        }
        self.world.calm();
    }

    /// A source that fan took first has no pieces.
    fn check_pieces(&self, may_be_uncut: bool) {
        let mut pieces = published(&self.world, &landing("pieces/"));
        pieces.sort();
        let found: Vec<Id> = pieces.into_iter().flat_map(|(_, ids)| ids).collect();
        let was_cut = |id: &Id| !may_be_uncut || found.iter().any(|other| other.0 == id.0);
        assert_eq!(
            found,
            self.records().filter(was_cut).collect::<Vec<_>>(),
            "the pieces are not the source"
        );
    }

    async fn check_topic(&self) {
        finish(&self.world, "fan", self.fan(None)).await.unwrap();
        let messages = self.world.kafka.committed(TOPIC);
        let delivered = count(messages.iter().map(id_in));
        assert_none_repeated(&delivered);
        assert_none_lost(&delivered, self.records());
        assert_in_order(&messages);
    }

    async fn finish_or_redo(&self) {
        self.world.settle().await;
        if is_stopped(&finish(&self.world, "split", self.job()).await) {
            let options = self.options.clone();
            let redo = async move |context: &Context| split::repair(context, &options, Remedy::Redo).await;
            finish(&self.world, "repair", redo).await.unwrap();
        }
    }
}

async fn cutting(world: World) {
    let split = Split::new(&world, false);
    split.traffic(|| ()).await;
    finish(&world, "split", split.job()).await.unwrap();
    world.settle().await;
    split.check_pieces(false);
}

#[test]
fn random_faults() {
    campaign(200, cutting);
}

#[test]
fn repeatable() {
    assert_repeatable(cutting);
}

#[test]
fn each_fault_at_each_step() {
    sweep(1, async |world: World| {
        let split = Split::new(&world, true);
        world.spawn("split", split.job());
        world.sleep(Duration::from_secs(100)).await;
        world.calm();
        finish(&world, "split", split.job()).await.unwrap();
        world.settle().await;
        split.check_pieces(false);
        split.check_topic().await;
    });
}

#[test]
fn beside_a_backfill() {
    campaign(200, async |world: World| {
        let split = Split::new(&world, true);
        let beside = || drop(world.spawn("fan", split.fan(world.dice.one_in(2).then(|| landing("in/")))));
        split.traffic(beside).await;
        finish(&world, "split", split.job()).await.unwrap();
        world.settle().await;
        split.check_pieces(true);
        split.check_topic().await;
    });
}

#[test]
fn other_settings() {
    campaign(100, async |world: World| {
        let split = Split::new(&world, false);
        let mut options = split.options.clone();
        options.cut.iter_mut().for_each(|cut| cut.at.lines = Some(5));
        let rival = Split { world: world.clone(), options, sources: split.sources.clone() };
        split.traffic(|| rival.start()).await;
        world.settle().await;
        // Each source has the settings of whichever came first, and the other is refused.
        for (source, _) in &split.sources {
            for mut options in [split.options.clone(), rival.options.clone()] {
                options.source = Some(Source::S3(source.location.clone()));
                world.spawn("split", async move |context| split::run(context, &options).await).await;
            }
        }
        split.check_pieces(false);
    });
}

#[test]
fn staged_uploads_aborted() {
    campaign(150, async |world: World| {
        let split = Split::new(&world, true);
        split.traffic(|| world.s3.uploads().iter().for_each(|(id, _)| world.s3.abort_upload(id))).await;
        split.finish_or_redo().await;
        split.check_pieces(false);
        split.check_topic().await;
    });
}

#[test]
fn state_deleted() {
    campaign(100, async |world: World| {
        let split = Split::new(&world, false);
        split.traffic(|| ()).await;
        world.settle().await;
        world.s3.objects(&Location::default_state("landing")).iter().for_each(|it| world.s3.remove(&it.0));
        split.finish_or_redo().await;
        split.check_pieces(false);
    });
}
