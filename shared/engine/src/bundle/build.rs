//! Stages the bundles of one commit.

use std::cell::{Cell, RefCell};

use futures::StreamExt;
use millrace_codec::sequencefile::Marker;
use millrace_template::Id;

use super::{
    Options, fetch,
    fill::fill,
    moves::{self, FailedMove, Manifest, Move},
    scan::{Batch, Input},
    state::{Origin, Work},
};
use crate::{Context, Result, ahead, commit::Staged};

/// A commit lists its moves in the state, so it takes no further input after this many.
const MOVES_IN_A_COMMIT: usize = 20_000;

pub struct Bundle {
    pub staged: Staged,
    pub records: u64,
    pub inputs: Vec<Input>,
    pub manifests: Vec<Manifest>,
    pub moves: Vec<Move>,
}

#[derive(Default)]
pub struct Built {
    pub bundles: Vec<Bundle>,
    /// The inputs that stay in place, and why.
    pub refused: Vec<(Input, String)>,
    pub failed_moves: Vec<FailedMove>,
    /// Some inputs were not looked at.
    pub cut_short: bool,
}

impl Built {
    pub fn work(&self, options: &Options) -> Work {
        let origin = |bundle: &Bundle| Origin {
            bundle: bundle.staged.location.clone(),
            inputs: bundle.inputs.iter().flat_map(Input::objects).cloned().collect(),
            moves: bundle.moves.clone(),
        };
        Work { bundles: self.bundles.iter().map(origin).collect(), topic: options.topic.clone() }
    }
}

/// What the bundles of one commit share.
pub struct Round<'a> {
    pub context: &'a Context,
    pub options: &'a Options,
    pub time: i64,
    pub marker: Marker,
    pub built: RefCell<Built>,
    /// How many files the manifests so far name.
    pub named_files: Cell<usize>,
    id: Id,
    failed: Cell<bool>,
}

impl<'a> Round<'a> {
    pub fn new(context: &'a Context, options: &'a Options, stamp: u64, commit: u64) -> Round<'a> {
        let random = || context.host.random();
        Round {
            context,
            options,
            time: context.now(),
            marker: (u128::from(random()) << 64 | u128::from(random())).to_be_bytes(),
            built: RefCell::default(),
            named_files: Cell::default(),
            id: Id { stamp, commit, writer: random(), object: 0 },
            failed: Cell::default(),
        }
    }

    /// Whether to take no further input. Ask only when there is one.
    pub fn is_over(&self) -> bool {
        let is_full = self.named_files.get() >= MOVES_IN_A_COMMIT && !self.options.dry_run;
        let is_over = is_full || self.failed.get() || self.context.should_stop();
        self.built.borrow_mut().cut_short |= is_over;
        is_over
    }

    pub fn refuse(&self, input: Input, reason: String) {
        self.built.borrow_mut().refused.push((input, reason));
    }

    /// What was staged comes back with an error too, so that it can be aborted.
    pub async fn build(self, batches: Vec<Batch>) -> (Built, Result<()>) {
        let mut result = self.stage(batches).await;
        let mut built = self.built.into_inner();
        built.bundles.sort_by(|a, b| a.staged.location.cmp(&b.staged.location));
        if let (Ok(()), Some(moves)) = (&result, &self.options.moves) {
            result = moves::plan(self.context, moves, &self.options.source, &mut built).await;
        }
        (built, result)
    }

    async fn stage(&self, mut batches: Vec<Batch>) -> Result<()> {
        let (mut id, mut result) = (self.id, Ok(()));
        // Inputs of another kind than their batch's first come back as batches of their own.
        while !batches.is_empty() && !self.is_over() {
            let fills = std::mem::take(&mut batches).into_iter().map(|mut batch| {
                batch.inputs.sort_by(|a, b| a.data.location.cmp(&b.data.location));
                self.context.expect_work(batch.inputs.iter().map(|input| input.data.size).sum());
                id.object += 1;
                (batch.inputs.iter().map(fetch::weight).sum(), fill(self, batch, id))
            });
            let mut fills = ahead::within(fetch::BUDGET, fills);
            while let Some(filled) = fills.next().await {
                match filled {
                    Ok(others) => batches.extend(others),
                    Err(error) => {
                        self.failed.set(true);
                        result = result.and(Err(error));
                    }
                }
            }
        }
        result
    }
}
