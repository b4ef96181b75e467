//! The contract of [`Store`].

use bytes::Bytes;
use futures::{TryStreamExt, future::join_all};
use millrace_engine::{
    ErrorKind, Location,
    store::{Condition, Download, MIN_PART_SIZE, ObjectInfo, Pin, Put, ReadError, Store, list_all},
};

use super::Rig;
use crate::s3::Flavor;

impl Rig<'_> {
    async fn bucket(&self, versioned: bool) -> &dyn Store {
        self.operator.create_bucket(self.name, versioned).await;
        &*self.context.store
    }

    fn at(&self, key: &str) -> Location {
        Location::new(self.name, key)
    }

    async fn put(&self, key: &str, body: &str, condition: Condition<'_>) -> Put {
        self.context.store.put(&self.at(key), body.to_owned().into(), condition).await.unwrap()
    }

    async fn write(&self, key: &str, body: &str) -> ObjectInfo {
        let put = self.put(key, body, Condition::Always).await;
        let info = self.head(key).await.unwrap();
        assert_eq!(put, Put::Written { etag: info.etag.clone() });
        info
    }

    async fn head(&self, key: &str) -> Option<ObjectInfo> {
        self.context.store.head(&self.at(key), None).await.unwrap()
    }

    async fn get(&self, key: &str, pin: &Pin, from: u64) -> Result<Bytes, ReadError> {
        Download::open(self.context, &self.at(key), pin, from).await?.whole().await
    }

    async fn text(&self, key: &str) -> Bytes {
        self.get(key, &Pin::default(), 0).await.unwrap()
    }

    async fn list(&self, prefix: &str, recursive: bool) -> Vec<ObjectInfo> {
        list_all(self.context, &self.at(prefix), recursive).try_collect().await.unwrap()
    }

    async fn stage(&self, key: &str, bodies: &[Bytes]) -> (String, Vec<String>) {
        let (store, at, mut parts) = (&self.context.store, self.at(key), Vec::new());
        let upload = store.create_upload(&at).await.unwrap();
        for (number, body) in (1..).zip(bodies) {
            parts.push(store.upload_part(&at, &upload, number, body.clone()).await.unwrap());
        }
        (upload, parts)
    }
}

fn keys(objects: &[ObjectInfo]) -> Vec<&str> {
    objects.iter().map(|object| object.location.key.as_str()).collect()
}

pub async fn reading(rig: &Rig<'_>) {
    let store = rig.bucket(false).await;
    assert_eq!(rig.head("a").await, None);
    assert!(matches!(rig.get("a", &Pin::default(), 0).await, Err(ReadError::Missing)));

    let first = rig.write("a", "0123456789").await;
    assert_eq!((first.size, &first.version, first.modified % 1000), (10, &None, 0));
    assert!(!first.etag.contains('"'));
    assert_eq!(rig.get("a", &first.pin(), 7).await.unwrap(), "789");
    assert_eq!(store.get(&rig.at("a"), &first.pin(), 7).await.unwrap().info, first);
    assert_eq!(rig.write("a", "0123456789").await.etag, first.etag);

    assert_eq!(rig.write("a", "").await.size, 0);
    assert_eq!(rig.text("a").await, "");
    assert!(matches!(rig.get("a", &first.pin(), 0).await, Err(ReadError::Changed)));
    // The pin is looked at before the range, which the new content does not have.
    assert!(matches!(rig.get("a", &first.pin(), 7).await, Err(ReadError::Changed)));
}

pub async fn versions(rig: &Rig<'_>) {
    let store = rig.bucket(true).await;
    let (old, new) = (rig.write("a", "old").await, rig.write("a", "new").await);
    assert!(old.version.is_some() && old.version != new.version);
    assert_eq!(rig.list("", true).await, [ObjectInfo { version: None, ..new.clone() }]);

    assert!(store.delete(&[new]).await.unwrap().is_empty());
    assert_eq!(rig.head("a").await, None);
    assert!(matches!(rig.get("a", &Pin::default(), 0).await, Err(ReadError::Missing)));
    assert_eq!(rig.get("a", &old.pin(), 0).await.unwrap(), "old");
    assert_eq!(store.head(&old.location, old.version.as_deref()).await.unwrap(), Some(old));
    assert_ne!(rig.put("a", "again", Condition::Absent).await, Put::Refused);
}

pub async fn listing(rig: &Rig<'_>) {
    let store = rig.bucket(false).await;
    let below = ["d/A", "d/a b+c%2F=&", "d/e/1", "d/e/2", "d/e/3", "d/z", "d/é"];
    let mut written = Vec::new();
    for key in ["c", "d.x"].into_iter().chain(below).chain(["e"]) {
        written.push(rig.write(key, key).await);
    }
    assert_eq!(rig.list("", true).await, written);
    assert_eq!(keys(&rig.list("d/", true).await), below);
    assert_eq!(keys(&rig.list("d/", false).await), ["d/A", "d/a b+c%2F=&", "d/z", "d/é"]);
    assert_eq!(keys(&rig.list("d/e/1", true).await), ["d/e/1"]);
    assert_eq!(rig.list("nothing/", true).await, []);
    let page = store.list_after(&rig.at("d/"), true, "d/a b+c%2F=&").await.unwrap();
    assert_eq!(keys(&page.objects)[..2], ["d/e/1", "d/e/2"]);
}

pub async fn conditional_puts(rig: &Rig<'_>) {
    rig.bucket(false).await;
    let Put::Written { etag } = rig.put("a", "1", Condition::Absent).await else { panic!("refused") };
    assert_eq!(rig.put("a", "1", Condition::Absent).await, Put::Refused);
    assert_ne!(rig.put("a", "2", Condition::Matches(&etag)).await, Put::Refused);
    // This is also what a retry of that write meets.
    assert_eq!(rig.put("a", "2", Condition::Matches(&etag)).await, Put::Refused);
    assert_eq!(rig.text("a").await, "2");
    let refused = rig.put("missing", "3", Condition::Matches(&etag)).await == Put::Refused;
    assert_eq!(refused, rig.flavor == Flavor::Aws);
}

pub async fn racing_puts(rig: &Rig<'_>) {
    rig.bucket(false).await;
    let mut current = None::<String>;
    for round in 0..5 {
        let condition = current.as_deref().map_or(Condition::Absent, Condition::Matches);
        let bodies: Vec<_> = (0..8).map(|writer| format!("{round} {writer}")).collect();
        let puts = join_all(bodies.iter().map(|body| rig.put("a", body, condition))).await;
        let winners: Vec<_> = bodies.iter().zip(puts).filter(|(_, put)| *put != Put::Refused).collect();
        let [(body, Put::Written { etag })] = &winners[..] else { panic!("{winners:?} won") };
        assert_eq!(rig.text("a").await, **body);
        current = Some(etag.clone());
    }
}

pub async fn staging(rig: &Rig<'_>) {
    let (store, at) = (rig.bucket(false).await, rig.at("a"));
    let (upload, parts) = rig.stage("a", &["text".into()]).await;
    let (rival, _) = rig.stage("a", &["rival".into()]).await;
    assert_eq!((rig.head("a").await, rig.list("", true).await), (None, Vec::new()));

    assert!(store.complete_upload(&at, &upload, &parts).await.unwrap());
    let again = store.complete_upload(&at, &upload, &parts).await.unwrap();
    assert!(!again || rig.flavor == Flavor::Aws);
    store.abort_upload(&at, &upload).await.unwrap();
    store.abort_upload(&at, &rival).await.unwrap();
    let info = rig.head("a").await.unwrap();
    assert_eq!(rig.get("a", &info.pin(), 0).await.unwrap(), "text");

    // Completing it again does not bring back an object that has been consumed.
    store.delete(&[info]).await.unwrap();
    store.complete_upload(&at, &upload, &parts).await.unwrap();
    assert_eq!(rig.head("a").await, None);
}

pub async fn parts(rig: &Rig<'_>) {
    let store = rig.bucket(false).await;
    let (upload, parts) = rig.stage("large", &[vec![b'x'; MIN_PART_SIZE].into(), "end".into()]).await;
    assert!(store.complete_upload(&rig.at("large"), &upload, &parts).await.unwrap());
    assert_eq!(rig.get("large", &Pin::default(), MIN_PART_SIZE as u64 - 1).await.unwrap(), "xend");

    let (upload, parts) = rig.stage("empty", &[Bytes::new()]).await;
    assert!(store.complete_upload(&rig.at("empty"), &upload, &parts).await.unwrap());
    assert_eq!(rig.text("empty").await, "");

    let (upload, parts) = rig.stage("short", &["too short".into(), "end".into()]).await;
    let refusal = store.complete_upload(&rig.at("short"), &upload, &parts).await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::Failed);
    store.abort_upload(&rig.at("short"), &upload).await.unwrap();
}

pub async fn aborting(rig: &Rig<'_>) {
    let (store, at) = (rig.bucket(false).await, rig.at("a"));
    let (upload, parts) = rig.stage("a", &["text".into()]).await;
    for _ in 0..2 {
        store.abort_upload(&at, &upload).await.unwrap();
    }
    assert!(store.upload_part(&at, &upload, 1, "text".into()).await.is_err());
    assert!(!store.complete_upload(&at, &upload, &parts).await.unwrap());
    assert_eq!(rig.head("a").await, None);
}

pub async fn deleting(rig: &Rig<'_>) {
    let store = rig.bucket(false).await;
    let pinned = [rig.write("a <&>", "1").await, rig.write("replaced", "2").await];
    rig.write("replaced", "3").await;
    for _ in 0..2 {
        assert!(store.delete(&pinned).await.unwrap().is_empty());
    }
    assert_eq!(rig.head("a <&>").await, None);
    assert_eq!(rig.head("replaced").await.is_some(), rig.flavor == Flavor::Aws);
}

pub async fn copying(rig: &Rig<'_>) {
    let store = rig.bucket(false).await;
    let source = rig.write("from a+b%", "1").await;
    store.copy(&source, &rig.at("to")).await.unwrap();
    assert_eq!(rig.text("to").await, "1");

    rig.write("taken", "2").await;
    let refused = matches!(store.copy(&source, &rig.at("taken")).await, Err(ReadError::Changed));
    assert!(refused || rig.flavor == Flavor::Minio);
    assert_eq!(rig.text("taken").await, if refused { "2" } else { "1" });

    let replaced = rig.write("from a+b%", "3").await;
    assert!(matches!(store.copy(&source, &rig.at("new")).await, Err(ReadError::Changed)));
    store.delete(&[replaced]).await.unwrap();
    assert!(matches!(store.copy(&source, &rig.at("new")).await, Err(ReadError::Missing)));
    assert_eq!(rig.head("new").await, None);
}

pub async fn missing_bucket(rig: &Rig<'_>) {
    let (store, at) = (&rig.context.store, rig.at("a"));
    assert_eq!(rig.head("a").await, None);
    assert!(matches!(rig.get("a", &Pin::default(), 0).await, Err(ReadError::NoBucket(_))));
    let errors = [
        store.list(&at, true, None).await.unwrap_err(),
        store.put(&at, Bytes::new(), Condition::Absent).await.unwrap_err(),
        store.create_upload(&at).await.unwrap_err(),
    ];
    for error in errors {
        assert!(error.kind == ErrorKind::Failed && error.message.contains(rig.name), "{error:?}");
    }
}
