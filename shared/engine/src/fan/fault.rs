//! What can stop a fan, or hold up one of its lanes.

use std::ops::Range;

use crate::Location;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("{topic} is compacted, which can drop pointers")]
    PointersCompacted { topic: String },
    #[error("{topic} deletes old records, and cursors with them")]
    CursorsExpire { topic: String },
    #[error("the claims in {folder} have been deleted, so objects could be delivered again")]
    ClaimsGone { folder: Location },
    #[error(
        "the cursor of lane {lane} is not for {topic}: that topic was created again, or --pointers has changed"
    )]
    OtherPointers { topic: String, lane: i32 },
    #[error("pointers {} to {} of lane {lane} of {topic} were deleted unread", .offsets.start, .offsets.end - 1)]
    PointersDeleted { topic: String, lane: i32, offsets: Range<i64> },
    #[error("lane {lane} of {topic} ends at {end}, before its cursor at {cursor}: Kafka has lost pointers")]
    PointersTruncated { topic: String, lane: i32, end: i64, cursor: i64 },
    #[error("the cursor of lane {lane} is gone from {topic}; its consumer group says {group_offset}")]
    CursorGone { topic: String, lane: i32, group_offset: i64 },
    #[error("lane {lane} meets a claim from before its pointer or cursor topic was created again")]
    EarlierClaims { lane: i32 },
    #[error("lane {lane} waits at pointer {offset}: {reason}")]
    Blocked { lane: i32, offset: i64, reason: String },
}

impl Fault {
    pub fn lane(&self) -> Option<i32> {
        match self {
            Fault::PointersCompacted { .. } | Fault::CursorsExpire { .. } | Fault::ClaimsGone { .. } => None,
            Fault::OtherPointers { lane, .. }
            | Fault::PointersDeleted { lane, .. }
            | Fault::PointersTruncated { lane, .. }
            | Fault::CursorGone { lane, .. }
            | Fault::EarlierClaims { lane }
            | Fault::Blocked { lane, .. } => Some(*lane),
        }
    }
}
