//! The transaction coordinator, under the protocol that librdkafka speaks: one epoch for all of a
//! producer's transactions, so a request does not say which of them it means.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use millrace_engine::{Error, Result};

use super::Message;
use crate::World;

const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Transactions {
    epoch: u64,
    /// How many have ended, which is the open one's number.
    ended: u64,
    /// The open one's partitions.
    partitions: BTreeSet<(String, i32)>,
    last_committed: bool,
    markers_due: usize,
    /// The epoch of a copy of a commit request that is still on its way.
    stray_commit: Option<u64>,
}

#[derive(Default)]
pub struct Coordinator(RefCell<BTreeMap<String, Transactions>>);

impl Coordinator {
    pub fn is_committing(&self, id: &str) -> bool {
        self.0.borrow().get(id).is_some_and(|state| state.markers_due > 0 && state.last_committed)
    }
}

/// A producer, and the transaction that it believes it is in.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub id: String,
    epoch: u64,
    pub transaction: u64,
}

fn with<T>(world: &World, id: &str, change: impl FnOnce(&mut Transactions) -> T) -> T {
    change(world.kafka.coordinator.0.borrow_mut().entry(id.to_owned()).or_default())
}

impl Transactions {
    fn check(&self, ticket: &Ticket) -> Result<()> {
        match self.epoch == ticket.epoch {
            true => Ok(()),
            false => Err(Error::fenced(format!("the producer {} has been fenced", ticket.id))),
        }
    }

    /// Decides the open transaction, if any. Its markers reach the partitions one by one.
    fn end(&mut self, world: &World, id: &str, commit: bool) {
        if self.partitions.is_empty() {
            return;
        }
        self.ended += 1;
        self.last_committed = commit;
        self.markers_due = self.partitions.len();
        for (topic, number) in std::mem::take(&mut self.partitions) {
            let slow = world.is_stormy() && world.dice.one_in(8);
            let delay = if slow { world.dice.span(50, 5_000) } else { world.latency() * 2 };
            let id = id.to_owned();
            world.in_flight(delay, move |world| {
                _ = world.kafka.with_partition(&topic, number, |it| it.write_marker(&id, commit));
                with(world, &id, |state| state.markers_due -= 1);
            });
        }
    }
}

/// None while an earlier transaction is being settled: ask again.
pub fn start_producer(world: &World, id: &str) -> Option<Ticket> {
    with(world, id, |state| {
        state.epoch += 1;
        state.end(world, id, false);
        (state.markers_due == 0).then(|| Ticket {
            id: id.to_owned(),
            epoch: state.epoch,
            transaction: state.ended,
        })
    })
}

/// False while an earlier transaction is being settled: send them again.
pub fn produce(
    world: &World,
    ticket: &Ticket,
    topic: &str,
    number: i32,
    messages: &[Message],
) -> Result<bool> {
    with(world, &ticket.id, |state| {
        state.check(ticket)?;
        if state.ended != ticket.transaction {
            return Err(Error::transient(format!("the transaction of {} has ended already", ticket.id)));
        }
        if state.markers_due > 0 {
            return Ok(false);
        }
        if state.partitions.is_empty() {
            time_out_later(world, ticket.clone());
        }
        state.partitions.insert((topic.to_owned(), number));
        for message in messages {
            world.kafka.write(topic, number, message.clone(), Some(&ticket.id))?;
        }
        if state.stray_commit == Some(state.epoch) && world.dice.one_in(2) {
            world.note(format_args!("a stray commit of {} lands", ticket.id));
            state.stray_commit = None;
            state.end(world, &ticket.id, true);
        }
        Ok(true)
    })
}

fn time_out_later(world: &World, ticket: Ticket) {
    world.after(TRANSACTION_TIMEOUT, move |world| {
        with(world, &ticket.id, |state| {
            if state.ended == ticket.transaction {
                world.note(format_args!("the transaction of {} times out", ticket.id));
                state.epoch += 1;
                state.end(world, &ticket.id, false);
            }
        });
    });
}

/// Ends whichever transaction of this epoch is open.
pub fn end_transaction(world: &World, ticket: &Ticket, commit: bool) -> Result<()> {
    with(world, &ticket.id, |state| {
        state.check(ticket)?;
        state.end(world, &ticket.id, commit);
        match state.last_committed == commit {
            true => Ok(()),
            false => Err(Error::transient(format!("the transaction of {} ended the other way", ticket.id))),
        }
    })
}

/// Holds a copy of a commit request back until the worst moment: the middle of the next transaction.
pub fn delay_commit(world: &World, ticket: &Ticket) {
    with(world, &ticket.id, |state| state.stray_commit = Some(ticket.epoch));
}
