use std::fs;
use std::sync::Arc;

use sealpipe_core::disk::RealDisk;
use sealpipe_core::{Ack, Batch, Events, HmacKey};
use sealpipe_json::Indexer;

use crate::log::Log;
use crate::reader::Reader;
use crate::{Cipher, Item};

const STORED: [&str; 3] = [r#"{"n":1}"#, r#"{"n":2,"text":"é"}"#, "{}"];

/// Whatever a segment holds, each byte is read once, as a stored event or as damage.
#[test]
fn fuzz_buffer_reader() {
    let (key, dir) = (HmacKey::new(&[7; 32]).unwrap(), tempfile::tempdir().unwrap());
    let mut events = Events::default();
    for line in STORED {
        events.push_with(&mut Indexer::new(1), 99, 0, |text| text.extend(line.bytes())).unwrap();
    }
    let batch = Batch { events: Arc::new(events), ack: Ack::new().0 };
    let seeds = [false, true].map(|seals| {
        let (mut cipher, mut segment) = (Cipher::new(&key, seals), Vec::new());
        (0..2).for_each(|_| cipher.encode(&batch, 0, &mut segment));
        segment
    });
    let cipher = Cipher::new(&key, false);
    sealpipe_fuzz::run(seeds, move |segment| {
        fs::write(dir.path().join(format!("{:020}.seg", 0)), segment).unwrap();
        let log = Log::open(Arc::new(RealDisk), dir.path(), 1 << 20).unwrap();
        let (mut reader, mut position) = (Reader::new(), 0);
        while position < log.written {
            let (item, _, end) = match reader.read(&log, &cipher, position) {
                Ok(read) => read,
                Err(error) => return assert_eq!(error.kind(), std::io::ErrorKind::Unsupported),
            };
            match item {
                Item::Events(events) => {
                    assert!(
                        sealpipe_testkit::lines(&events)
                            .iter()
                            .all(|line| STORED.contains(&&**line))
                    )
                }
                Item::Damage(reject) => assert_eq!(reject.original.size(), end - position),
            }
            assert!(end > position);
            position = end;
        }
        assert_eq!(position, segment.len() as u64);
    });
}
