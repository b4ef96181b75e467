//! Working ahead, within a budget.

use std::task::Poll;

use futures::{FutureExt, Stream, StreamExt, stream, stream::FuturesOrdered};

/// Gives the results of weighed tasks in their order. The tasks that have begun, and whose results have not
/// been taken, weigh at most `budget`, or are one alone.
pub fn within<F: Future>(
    budget: u64,
    tasks: impl Iterator<Item = (u64, F)>,
) -> impl Stream<Item = F::Output> + Unpin {
    let (mut tasks, mut begun, mut spent) = (tasks.peekable(), FuturesOrdered::new(), 0);
    stream::poll_fn(move |waker| {
        while let Some((weight, task)) = tasks.next_if(|(weight, _)| spent == 0 || spent + weight <= budget) {
            spent += weight;
            begun.push_back(task.map(move |result| (weight, result)));
        }
        let next = std::task::ready!(begun.poll_next_unpin(waker));
        Poll::Ready(next.map(|(weight, result)| {
            spent -= weight;
            result
        }))
    })
}
