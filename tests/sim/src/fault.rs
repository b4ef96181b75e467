//! What can go wrong at a request, and how often it does.

use std::cell::RefCell;

use crate::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Head,
    Get,
    /// The next piece of a GET's body.
    Body,
    List,
    Put,
    Copy,
    CreateUpload,
    UploadPart,
    CompleteUpload,
    AbortUpload,
    Delete,
    Describe,
    CreateTopic,
    Offsets,
    Fetch,
    Append,
    StartProducer,
    Produce,
    Commit,
    Abort,
    SetGroup,
    ReadGroup,
}

impl Op {
    /// The requests at which a protocol turns, and so where faults strike most.
    fn is_decisive(self) -> bool {
        matches!(self, Op::Put | Op::Copy | Op::CompleteUpload | Op::Delete | Op::StartProducer | Op::Commit)
    }

    /// Whether a client's own retry can take effect twice. Sequence numbers prevent it for records.
    pub(crate) fn can_repeat(self) -> bool {
        !matches!(self, Op::Append | Op::Produce | Op::Body)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The name of the run that sends it.
    pub run: &'a str,
    pub op: Op,
    /// A key, a topic, a group or a transactional id.
    pub target: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// The run dies just before it sends the request.
    Killed,
    /// The run dies, and the request lands, perhaps much later.
    KilledInFlight,
    /// The run stands still for up to ten minutes, and then sends the request.
    Frozen,
    /// The request lands, and the run stands still before it sees the reply.
    FrozenInFlight,
    /// The run is told to wind down, as at its deadline.
    WoundDown,
    /// 503, a refused connection, or a body that breaks off: no effect.
    Unavailable,
    /// 403: no effect, and trying again does not help.
    Denied,
    /// 409 for a conditional PUT, and a body that ends early without an error.
    Conflict,
    /// It takes effect, and the run gets an error.
    ReplyLost,
    /// The run gets an error, and it takes effect up to two minutes later.
    Late,
    /// It succeeds after up to two minutes.
    Slow,
    /// It takes effect, the client sends it again, and the run gets the second reply.
    Echoed,
    /// The client's retry is answered, and the first copy lands later.
    Overtaken,
}

impl Fault {
    pub const ALL: [Fault; 13] = [
        Fault::Killed,
        Fault::KilledInFlight,
        Fault::Frozen,
        Fault::FrozenInFlight,
        Fault::WoundDown,
        Fault::Unavailable,
        Fault::Denied,
        Fault::Conflict,
        Fault::ReplyLost,
        Fault::Late,
        Fault::Slow,
        Fault::Echoed,
        Fault::Overtaken,
    ];
}

/// The faults of one history. Each history has only some kinds, because a run that is always killed
/// early never meets the faults that matter late.
pub(crate) struct Weather {
    kinds: Vec<Fault>,
    one_in: u64,
    decisive_one_in: u64,
    /// A fault that meets every request for one target until some time, so that retries run out.
    outage: RefCell<Option<(String, Fault, i64)>>,
}

impl Weather {
    pub fn roll(dice: &Dice) -> Weather {
        let mut kinds = Fault::ALL.to_vec();
        dice.shuffle(&mut kinds);
        kinds.truncate(dice.pick(&[1, 2, 3, 5, Fault::ALL.len()]));
        Weather {
            kinds,
            one_in: dice.pick(&[15, 40, 100, 1000]),
            decisive_one_in: dice.pick(&[3, 6, 15]),
            outage: RefCell::default(),
        }
    }

    pub fn strike(&self, dice: &Dice, Request { op, target, .. }: Request<'_>, now: i64) -> Option<Fault> {
        if let Some((struck, fault, until)) = &*self.outage.borrow()
            && struck == target
            && now < *until
        {
            return Some(*fault);
        }
        let one_in = if op.is_decisive() { self.decisive_one_in } else { self.one_in };
        let fault = dice.one_in(one_in).then(|| dice.pick(&self.kinds))?;
        if matches!(fault, Fault::Unavailable | Fault::Denied | Fault::Conflict | Fault::Late)
            && dice.one_in(3)
        {
            self.outage.replace(Some((
                target.to_owned(),
                fault,
                now + dice.span(500, 20_000).as_millis() as i64,
            )));
        }
        Some(fault)
    }
}
