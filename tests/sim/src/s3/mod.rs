//! An object store in memory. Its public methods are a scenario's own access: at once, with no faults.

mod client;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use bytes::Bytes;
use millrace_engine::{Location, store::ObjectInfo};
use sha2::{Digest, Sha256};

/// The two differ in `If-Match` on a missing key and on a delete, and in completing an upload twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Aws,
    Minio,
}

/// What a reader of the bucket could have seen happen.
#[derive(Clone, Debug)]
pub struct Change {
    pub time: i64,
    pub location: Location,
    pub before: Option<Bytes>,
    /// None for a delete.
    pub after: Option<Bytes>,
    /// Or else by the scenario.
    pub by_job: bool,
}

#[derive(Clone)]
struct Object {
    info: ObjectInfo,
    body: Bytes,
    archived: bool,
}

struct Upload {
    location: Location,
    began: i64,
    parts: BTreeMap<u32, Bytes>,
}

#[derive(Default)]
struct State {
    /// Whether each keeps versions.
    buckets: BTreeMap<String, bool>,
    objects: BTreeMap<Location, Object>,
    versions: BTreeMap<String, Object>,
    uploads: BTreeMap<String, Upload>,
    completed: BTreeSet<String>,
    changes: Vec<Change>,
    ids: u64,
}

pub struct S3 {
    pub flavor: Cell<Flavor>,
    clock: Rc<Cell<i64>>,
    state: RefCell<State>,
}

/// Equal bytes have equal ETags, as they do on S3.
fn etag_of(body: &[u8]) -> String {
    hex::encode(&Sha256::digest(body)[..8])
}

impl S3 {
    pub(crate) fn new(clock: Rc<Cell<i64>>, flavor: Flavor) -> S3 {
        S3 { flavor: Cell::new(flavor), clock, state: RefCell::default() }
    }

    pub fn create_bucket(&self, name: &str, versioned: bool) {
        self.state.borrow_mut().buckets.insert(name.to_owned(), versioned);
    }

    pub fn write(&self, at: &Location, body: impl Into<Bytes>) -> ObjectInfo {
        let body = body.into();
        self.store(at, etag_of(&body), body, self.clock.get(), false)
    }

    pub fn read(&self, at: &Location) -> Option<Bytes> {
        self.state.borrow().objects.get(at).map(|object| object.body.clone())
    }

    pub fn info(&self, at: &Location) -> Option<ObjectInfo> {
        self.state.borrow().objects.get(at).map(|object| object.info.clone())
    }

    pub fn remove(&self, at: &Location) {
        self.erase(at, false);
    }

    /// Moves an object to Glacier, or restores it.
    pub fn set_archived(&self, at: &Location, archived: bool) {
        let state = &mut *self.state.borrow_mut();
        let copies = state.versions.values_mut().filter(|object| object.info.location == *at);
        copies.chain(state.objects.get_mut(at)).for_each(|object| object.archived = archived);
    }

    /// What is visible below `prefix`, in key order.
    pub fn objects(&self, prefix: &Location) -> Vec<(Location, Bytes)> {
        let state = self.state.borrow();
        let below = state.objects.range(prefix..).take_while(|(at, _)| at.starts_with(prefix));
        below.map(|(at, object)| (at.clone(), object.body.clone())).collect()
    }

    /// Every write and delete below `prefix` so far, in order.
    pub fn changes(&self, prefix: &Location) -> Vec<Change> {
        let state = self.state.borrow();
        state.changes.iter().filter(|change| change.location.starts_with(prefix)).cloned().collect()
    }

    /// The ids and keys of the incomplete uploads.
    pub fn uploads(&self) -> Vec<(String, Location)> {
        self.state.borrow().uploads.iter().map(|(id, upload)| (id.clone(), upload.location.clone())).collect()
    }

    /// What an incomplete upload holds.
    pub fn staged(&self, id: &str) -> Vec<u8> {
        self.state.borrow().uploads[id].parts.values().flatten().copied().collect()
    }

    /// Makes an incomplete upload of one part.
    pub fn stage(&self, id: &str, at: &Location, body: Bytes) {
        let upload = Upload { location: at.clone(), began: self.clock.get(), parts: [(1, body)].into() };
        self.state.borrow_mut().uploads.insert(id.to_owned(), upload);
    }

    /// As a lifecycle rule does.
    pub fn abort_upload(&self, id: &str) {
        self.state.borrow_mut().uploads.remove(id);
    }

    fn new_id(&self, kind: &str) -> String {
        let mut state = self.state.borrow_mut();
        state.ids += 1;
        format!("{kind}-{}", state.ids)
    }

    fn store(&self, at: &Location, etag: String, body: Bytes, time: i64, by_job: bool) -> ObjectInfo {
        let versioned = *self.state.borrow().buckets.get(&at.bucket).expect("the bucket was not created");
        let info = ObjectInfo {
            location: at.clone(),
            size: body.len() as u64,
            etag,
            version: versioned.then(|| self.new_id("version")),
            modified: time - time % 1000,
        };
        let object = Object { info: info.clone(), body: body.clone(), archived: false };
        let mut state = self.state.borrow_mut();
        if let Some(version) = &info.version {
            state.versions.insert(version.clone(), object.clone());
        }
        let before = state.objects.insert(at.clone(), object).map(|old| old.body);
        let time = self.clock.get();
        state.changes.push(Change { time, location: at.clone(), before, after: Some(body), by_job });
        info
    }

    fn erase(&self, at: &Location, by_job: bool) {
        let mut state = self.state.borrow_mut();
        if let Some(old) = state.objects.remove(at) {
            let (time, before) = (self.clock.get(), Some(old.body));
            state.changes.push(Change { time, location: at.clone(), before, after: None, by_job });
        }
    }
}
