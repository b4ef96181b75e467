//! `%{@id}`: the part of a name that makes it new.

use std::fmt;

/// Shown as `20150518174140-00000042-9f3a61c2d07b-00000`, which sorts as the fields do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// From [`crate::Calendar::stamp`]. Clocks go back, so for names to sort in commit order a job keeps
    /// its last stamp, and never uses a smaller one.
    pub stamp: u64,
    /// The state's counter.
    pub commit: u64,
    /// Random: sets apart runs that began from the same state.
    pub writer: u64,
    /// Counts the objects of one commit.
    pub object: u32,
}

impl Id {
    pub(crate) const WIDTH: usize = 48;
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Id { stamp, commit, writer, object } = self;
        write!(out, "{stamp:014}-{commit:08}-{:012x}-{object:05}", writer & 0xffff_ffff_ffff)
    }
}
