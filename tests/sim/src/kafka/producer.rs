//! The transactional producer: records wait in a queue for each partition, and leave in any order.

use std::{rc::Rc, time::Duration};

use async_trait::async_trait;
use millrace_codec::Batch;
use millrace_engine::{
    Error, Result,
    log::{Committed, Destination, Producer},
};

use super::{
    Message,
    coordinator::{self, Ticket},
};
use crate::{Fault, Op, process::Process};

const SETTLING: Duration = Duration::from_millis(100);

pub struct FakeProducer {
    process: Process,
    ticket: Ticket,
    max_message_bytes: usize,
    queues: Vec<(String, i32, Vec<Message>)>,
    in_transaction: bool,
    failure: Option<Error>,
}

impl FakeProducer {
    pub async fn start(process: &Process, id: &str, max_message_bytes: usize) -> Result<FakeProducer> {
        loop {
            let name = id.to_owned();
            let start =
                process.request(Op::StartProducer, id, move |it| Ok(coordinator::start_producer(it, &name)));
            if let Some(ticket) = start.await? {
                return Ok(FakeProducer {
                    process: process.clone(),
                    ticket,
                    max_message_bytes,
                    queues: Vec::new(),
                    in_transaction: false,
                    failure: None,
                });
            }
            process.world.sleep(SETTLING).await;
        }
    }

    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Sends one partition's queue. As in librdkafka, a failure shows only at a later call.
    async fn deliver_one(&mut self) {
        let (topic, partition, messages) =
            self.queues.remove(self.process.world.dice.size(0..self.queues.len()));
        // Stands if the caller drops this future, and the records with it.
        self.failure = Some(Error::failed("the producer was used after one of its calls was dropped"));
        let delivery = Rc::new((self.ticket.clone(), topic, messages));
        self.failure = loop {
            let sent = delivery.clone();
            let reply = self.process.request(Op::Produce, &delivery.1, move |world| {
                let (ticket, topic, messages) = &*sent;
                coordinator::produce(world, ticket, topic, partition, messages)
            });
            match reply.await {
                Ok(false) => self.process.world.sleep(SETTLING).await,
                reply => break reply.err(),
            }
        };
    }
}

#[async_trait(?Send)]
impl Producer for FakeProducer {
    async fn send(&mut self, to: Destination<'_>, batch: &Batch) -> Result<()> {
        self.check()?;
        for message in self.process.route(to, batch) {
            if message.size() > self.max_message_bytes {
                // Refused locally, which leaves the transaction free to commit without it.
                return Err(Error::failed(format!("a record is too large for {}", to.topic)));
            }
            self.in_transaction = true;
            match self.queues.iter_mut().find(|queue| queue.1 == message.partition && queue.0 == to.topic) {
                Some((.., queue)) => queue.push(message),
                None => self.queues.push((to.topic.to_owned(), message.partition, vec![message])),
            }
        }
        while self.failure.is_none() && !self.queues.is_empty() && self.process.world.dice.one_in(3) {
            self.deliver_one().await;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        while self.failure.is_none() && !self.queues.is_empty() {
            self.deliver_one().await;
        }
        self.check()
    }

    async fn commit(&mut self) -> Result<Committed> {
        self.flush().await?;
        // An empty transaction never reaches the broker, so it proves nothing.
        if !self.in_transaction {
            return Ok(Committed::Cleanly);
        }
        let (process, ticket) = (&self.process, self.ticket.clone());
        let fault = process.fault_for(Op::Commit, &self.ticket.id).await;
        let commit = move |world: &_| coordinator::end_transaction(world, &ticket, true);
        self.failure = process.send(Op::Commit, &self.ticket.id, fault, commit).await.err();
        self.check()?;
        self.ticket.transaction += 1;
        self.in_transaction = false;
        if fault == Some(Fault::Overtaken) {
            coordinator::delay_commit(&process.world, &self.ticket);
        }
        let retried = matches!(fault, Some(Fault::Echoed | Fault::Overtaken));
        Ok(if retried { Committed::AfterRetry } else { Committed::Cleanly })
    }

    async fn abort(self: Box<Self>) {
        if self.in_transaction {
            let ticket = self.ticket.clone();
            let abort = move |world: &_| coordinator::end_transaction(world, &ticket, false);
            _ = self.process.request(Op::Abort, &self.ticket.id, abort).await;
        }
    }
}
