//! The ways out of each stop, and what each costs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    bundle, fan,
    roll::{self, Start},
    split,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Redo,
    Accept,
    From(Start),
    FromGroup,
    Skip { lane: i32, offset: i64 },
}

const EARLIEST: Choice = Choice::From(Start::Earliest);
const LATEST: Choice = Choice::From(Start::Latest);
/// Stands for any time.
const TIME: Choice = Choice::From(Start::Time(0));

impl fmt::Display for Choice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Choice::Redo => out.write_str("--redo"),
            Choice::Accept => out.write_str("--accept"),
            Choice::From(Start::Earliest) => out.write_str("--from earliest"),
            Choice::From(Start::Latest) => out.write_str("--from latest"),
            Choice::From(Start::Time(_)) => out.write_str("--from TIME"),
            Choice::FromGroup => out.write_str("--from group"),
            Choice::Skip { lane, offset } => write!(out, "--skip {lane}:{offset}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// What to add to the command.
    pub choice: String,
    pub effect: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub job: String,
    pub problems: Vec<String>,
    pub command: String,
    pub choices: Vec<Offer>,
}

fn offers(choices: &[(Choice, &str)]) -> Vec<Offer> {
    choices
        .iter()
        .map(|(choice, effect)| Offer { choice: choice.to_string(), effect: (*effect).into() })
        .collect()
}

pub fn of_fan(fault: &fan::Fault) -> Vec<Offer> {
    use fan::Fault::*;
    const PASS_OVER: &str = "Pass over all the pointers that the lane now holds.";
    match *fault {
        PointersCompacted { .. } => offers(&[(
            Choice::Accept,
            "Set the topic to keep every pointer for ever. Any that compaction has dropped stay lost: run fan on \
             the source afterwards, which delivers only what is missing.",
        )]),
        CursorsExpire { .. } => {
            offers(&[(Choice::Accept, "Set the topic to be compacted only. Nothing is lost or repeated.")])
        }
        ClaimsGone { .. } => offers(&[(
            Choice::Accept,
            "Go on without them. An object that was delivered is REPEATED if it is announced again, as by a \
             backfill. If the folder can be restored, do that instead.",
        )]),
        OtherPointers { .. } | PointersDeleted { .. } => offers(&[
            (
                EARLIEST,
                "Go on from the first pointer that is left. Nothing is repeated. Run fan on the source \
                 afterwards, to deliver what the lost pointers named.",
            ),
            (LATEST, &format!("{PASS_OVER} Their objects too are MISSING until they are announced again.")),
        ]),
        EarlierClaims { .. } => offers(&[
            (
                EARLIEST,
                "Trust the earlier claims, and go on where the lane stands. If the cursor topic was lost, the \
                 objects of the pointers from there on are REPEATED.",
            ),
            (
                LATEST,
                &format!(
                    "{PASS_OVER} Nothing is repeated; objects not yet delivered are MISSING, and a backfill may need --replay to bring them."
                ),
            ),
        ]),
        PointersTruncated { .. } => offers(&[(
            LATEST,
            "Go on from the lane's end. Check the target topic too: Kafka may have lost its records as well, \
             and only fan --replay delivers those again.",
        )]),
        CursorGone { .. } => offers(&[
            (
                Choice::FromGroup,
                "Go on from the group's offset: the closest. The last commit, and an object that was half \
                 delivered, can be REPEATED.",
            ),
            (EARLIEST, "Start the lane over. Nothing is missing; all that it has delivered is REPEATED."),
            (
                LATEST,
                &format!(
                    "{PASS_OVER} Nothing is repeated; objects not yet delivered are MISSING, and a backfill may need --replay to bring them."
                ),
            ),
        ]),
        Blocked { lane, offset, .. } => offers(&[(
            Choice::Skip { lane, offset },
            "Make a dead letter of this pointer, for `millrace redrive` to deliver later. If you can mend the \
             cause instead, the lane goes on by itself, and in order.",
        )]),
    }
}

pub fn of_roll(fault: &roll::Fault) -> Vec<Offer> {
    const TIMED: &str = "Go on from the first record at or after a time such as 2027-01-02T09:00:00Z.";
    match fault {
        roll::Fault::UploadsGone { .. } => offers(&[
            (
                Choice::Redo,
                "Make the objects again from Kafka. Right if a lifecycle rule or a person aborted the uploads; \
                 if something has consumed the objects, it gets their records TWICE.",
            ),
            (
                Choice::Accept,
                "Go on without them. Right if something has consumed and removed them; otherwise their records \
                 are MISSING.",
            ),
        ]),
        roll::Fault::StateGone { .. } => offers(&[
            (
                Choice::FromGroup,
                "Go on from the group's offsets: the closest. The last commit can be REPEATED.",
            ),
            (EARLIEST, "Start over. All that Kafka still has and was rolled before is REPEATED."),
            (LATEST, "Go on from the end. Records that were not rolled yet are MISSING."),
            (TIME, TIMED),
        ]),
        roll::Fault::TopicRecreated => offers(&[
            (
                EARLIEST,
                "Roll all of the new topic. Right unless it was filled with a copy of the old one, which would \
                 be REPEATED.",
            ),
            (LATEST, "Go on from the end. What the new topic holds now is MISSING."),
            (TIME, TIMED),
        ]),
        roll::Fault::OutsideLog { partitions } => offers(&[
            match partitions.iter().all(|gap| gap.next < gap.start) {
                true => (
                    EARLIEST,
                    "In these partitions, roll all that is left. Nothing more is lost, or repeated.",
                ),
                false => (EARLIEST, "Start these partitions over. What they had before the cut is REPEATED."),
            },
            (
                LATEST,
                "In these partitions, go on from the end. What they hold and was not rolled is MISSING.",
            ),
            (TIME, TIMED),
        ]),
    }
}

pub fn of_bundle(lost: &[bundle::Lost]) -> Vec<Offer> {
    let sign = match lost.iter().all(|lost| lost.inputs_in_place == lost.inputs) {
        true => "",
        false => {
            " Some inputs are gone, and bundle deletes them only after publishing, which speaks for this."
        }
    };
    offers(&[
        (
            Choice::Redo,
            "Keep the inputs, for the next run to bundle. Right if a lifecycle rule or a person aborted the \
             upload; if something has consumed the bundle, it gets the records TWICE.",
        ),
        (
            Choice::Accept,
            &format!(
                "DELETE the inputs. Right only if something has consumed and removed the bundle; otherwise their \
                 records are LOST.{sign}"
            ),
        ),
    ])
}

pub fn of_split(fault: split::Fault) -> Vec<Offer> {
    match fault {
        split::Fault::StateGone => offers(&[
            (
                Choice::Redo,
                "Cut it again, keep the pieces that exist, and write the others. Pieces that something has \
                 consumed and removed are REPEATED.",
            ),
            (Choice::Accept, "Count it as finished. If it was not, the rest of its records are MISSING."),
        ]),
        split::Fault::PiecesGone => offers(&[
            (
                Choice::Redo,
                "Make the pieces again, and go on. Right if a lifecycle rule or a person aborted the uploads; if \
                 something has consumed the pieces, it gets them TWICE.",
            ),
            (
                Choice::Accept,
                "Go on without them. Right if something has consumed and removed them; otherwise their records \
                 are MISSING.",
            ),
        ]),
    }
}
