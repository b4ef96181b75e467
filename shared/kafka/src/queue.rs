//! A queue of librdkafka's that can be waited for without a thread.

use std::{ffi::c_void, ptr, time::Duration};

use rdkafka::bindings as sys;
use tokio::sync::Notify;

use crate::{client::Client, native::Owned};

/// It must not outlive its client.
pub struct Queue {
    pub native: Owned<sys::rd_kafka_queue_t>,
    /// Rung when the queue stops being empty.
    arrived: Box<Notify>,
}

impl Queue {
    pub fn new(client: &Client) -> Queue {
        // SAFETY: the client is valid, and a new queue is ours.
        unsafe { Queue::own(sys::rd_kafka_queue_new(client.ptr())) }
    }

    /// # Safety
    /// The handle is valid, and nothing else frees it.
    pub unsafe fn own(handle: *mut sys::rd_kafka_queue_t) -> Queue {
        // SAFETY: the box does not move, and dropping takes the callback away.
        unsafe {
            let native = Owned::made(handle, sys::rd_kafka_queue_destroy);
            let queue = Queue { native, arrived: Box::default() };
            let arrived = &raw const *queue.arrived;
            sys::rd_kafka_queue_cb_event_enable(queue.native.ptr(), Some(ring), arrived.cast_mut().cast());
            queue
        }
    }

    /// Returns when it holds something, or else soon enough to look after the client.
    pub async fn wait(&self) {
        // SAFETY: the queue is valid.
        if unsafe { sys::rd_kafka_queue_length(self.native.ptr()) } == 0 {
            let _ = tokio::time::timeout(Duration::from_millis(100), self.arrived.notified()).await;
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the queue is valid. It rings under its lock, so not after this returns.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.native.ptr(), None, ptr::null_mut()) };
    }
}

unsafe extern "C" fn ring(_: *mut sys::rd_kafka_t, arrived: *mut c_void) {
    // SAFETY: `Queue::new` passes its own signal, which outlives the callback.
    unsafe { &*arrived.cast::<Notify>() }.notify_one();
}
