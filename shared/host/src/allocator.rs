//! mimalloc, which replaces `malloc` too, because librdkafka allocates once for each record.
//!
//! It keeps freed memory for a while, as fresh pages are slow, and that can double what a job takes.
//! So it is told to let go whenever the process nears its limit.

use std::{
    alloc::{GlobalAlloc, Layout},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use mimalloc::MiMalloc;

/// Leaves room for the look's interval, a part, and librdkafka, below 128 MiB.
const LIMIT: usize = 100 << 20;
/// Where settings take more than the limit, this much may lie unused.
const SLACK: usize = 8 << 20;
const LOOK_EVERY: usize = 4 << 20;
/// Smaller blocks are not counted, so that they cost nothing more.
const LARGE: usize = 64 << 10;

#[global_allocator]
static ALLOCATOR: Watched = Watched { allocated: AtomicUsize::new(0), in_use: AtomicUsize::new(0) };

struct Watched {
    allocated: AtomicUsize,
    /// What was resident after the last release.
    in_use: AtomicUsize,
}

impl Watched {
    #[inline]
    fn expect(&self, size: usize) {
        if size >= LARGE && self.allocated.fetch_add(size, Relaxed) % LOOK_EVERY + size >= LOOK_EVERY {
            self.release_if_needed();
        }
    }

    #[cold]
    fn release_if_needed(&self) {
        if resident().is_some_and(|resident| resident > LIMIT.max(self.in_use.load(Relaxed) + SLACK)) {
            mimalloc::collect(true);
            self.in_use.store(resident().unwrap_or(0), Relaxed);
        }
    }
}

/// Only Linux says. It allocates nothing.
fn resident() -> Option<usize> {
    use rustix::fs::{Mode, OFlags};
    let file = rustix::fs::open(c"/proc/self/statm", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut text = [0; 128];
    let length = rustix::io::read(file, &mut text).ok()?;
    let pages: usize = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Watched {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.expect(layout.size());
        // SAFETY: promised by the caller.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.expect(layout.size());
        // SAFETY: promised by the caller.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.expect(size);
        // SAFETY: promised by the caller.
        unsafe { MiMalloc.realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: promised by the caller.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}
