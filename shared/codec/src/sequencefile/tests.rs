use proptest::prelude::*;

use super::*;

pub fn header(layout: Layout, marker: u8) -> Header {
    let text = "org.apache.hadoop.io.Text".to_owned();
    let schema = Schema { key_class: text.clone(), value_class: text, layout };
    Header { schema, metadata: Vec::new(), marker: [marker; 16] }
}

/// A file whose records, or blocks, each hold one of `payloads`. `None` is a sync entry between records.
/// Also returns the places at which the file could end.
pub fn file(header: &Header, payloads: &[Option<Vec<u8>>]) -> (Vec<u8>, Vec<usize>) {
    let sync = [&SYNC_ESCAPE[..], &header.marker].concat();
    let mut file = Vec::new();
    header.write(&mut file);
    let mut boundaries = vec![file.len()];
    for payload in payloads {
        match (&header.schema.layout, payload) {
            (Layout::Blocks(_), None) => {}
            (Layout::Blocks(_), Some(payload)) => {
                file.extend(&sync);
                vint::write(300, &mut file);
                for buffer in [&[][..], &[], &[], payload] {
                    vint::write(buffer.len() as i64, &mut file);
                    file.extend(buffer);
                }
            }
            (_, None) => file.extend(&sync),
            (_, Some(payload)) => {
                file.extend((payload.len() as u32).to_be_bytes());
                file.extend((payload.len() as u32 / 3).to_be_bytes());
                file.extend(payload);
            }
        }
        boundaries.push(file.len());
    }
    (file, boundaries)
}

/// The header and the payloads of what [`file`] made, when it arrives `step` bytes at a time.
pub fn walk(file: &[u8], step: usize) -> Result<(Header, Vec<Vec<u8>>), Error> {
    let (mut walker, mut header, mut payloads) = (Walker::new(), None, Vec::<Vec<u8>>::new());
    for mut input in file.chunks(step) {
        while let Some(event) = walker.next(&mut input)? {
            match event {
                Event::Header(found) => header = Some(*found),
                Event::Record { .. } | Event::Block { .. } => payloads.push(Vec::new()),
                Event::Buffer { .. } => {}
                Event::Payload { bytes, .. } => payloads.last_mut().unwrap().extend(bytes),
            }
        }
    }
    walker.finish()?;
    assert_eq!(walker.position(), file.len() as u64);
    Ok((header.unwrap(), payloads))
}

pub fn layout() -> impl Strategy<Value = Layout> {
    prop::sample::select(vec![
        Layout::Plain,
        Layout::Records("a.Codec".into()),
        Layout::Blocks("b.Codec".into()),
    ])
}

/// Payloads that look like sync entries are among them.
pub fn payloads() -> impl Strategy<Value = Vec<Option<Vec<u8>>>> {
    let payload = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..200),
        Just(Vec::new()),
        Just([&SYNC_ESCAPE[..], &[7; 16]].concat())
    ];
    prop::collection::vec(prop::option::weighted(0.7, payload), 0..6)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_walk_finds_every_payload(layout in layout(), payloads in payloads(), step in 1..700usize, note in 0..900usize) {
        let header = Header { metadata: vec![(b"note".to_vec(), vec![b'x'; note])], ..header(layout, 7) };
        let (file, _) = file(&header, &payloads);
        prop_assert_eq!(walk(&file, step), Ok((header, payloads.into_iter().flatten().collect())));
    }

    #[test]
    fn a_cut_is_seen_unless_it_is_on_a_boundary(layout in layout(), payloads in payloads(), cut: prop::sample::Index) {
        let (file, boundaries) = file(&header(layout, 7), &payloads);
        let at = cut.index(file.len());
        let expected = (!boundaries.contains(&at)).then_some(Error::Cut { at: at as u64 });
        prop_assert_eq!(walk(&file[..at], 64).err(), expected);
    }

    #[test]
    fn vints_read_back(value: i64, shift in 0..64) {
        let mut bytes = Vec::new();
        vint::write(value >> shift, &mut bytes);
        prop_assert_eq!(vint::read(&mut &bytes[..bytes.len() - 1]), None);
        prop_assert_eq!(vint::read(&mut &bytes[..]), Some(value >> shift));
    }
}

#[test]
fn vints_are_hadoops() {
    let vectors: [(i64, &[u8]); 6] = [
        (127, &[0x7f]),
        (128, &[0x8f, 0x80]),
        (1_000_000, &[0x8d, 0x0f, 0x42, 0x40]),
        (-1, &[0xff]),
        (-112, &[0x90]),
        (-113, &[0x87, 0x70]),
    ];
    for (value, expected) in vectors {
        let mut bytes = Vec::new();
        vint::write(value, &mut bytes);
        assert_eq!(bytes, expected);
    }
}

#[test]
fn damaged_framing_is_named() {
    let (good, _) = file(&header(Layout::Plain, 7), &[None, Some(b"abc".to_vec())]);
    let damaged = |at: usize, byte: u8| {
        let mut file = good.clone();
        file[at] = byte;
        walk(&file, 1000).unwrap_err()
    };
    assert_eq!(damaged(0, b'P'), Error::Magic);
    assert_eq!(damaged(3, 5), Error::Version(5));
    assert_eq!(damaged(57, 1), Error::Corrupt { at: 58, fault: "impossible compression flags" });
    assert_eq!(damaged(90, 0), Error::Corrupt { at: 78, fault: "a sync entry without the file's marker" });
    assert_eq!(damaged(98, 0x80), Error::Corrupt { at: 98, fault: "an impossible length" });
    assert_eq!(damaged(105, 4), Error::Corrupt { at: 98, fault: "a key longer than its record" });
}
