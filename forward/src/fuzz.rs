use sealpipe_json::Indexer;

use crate::handshake::{Challenge, Client, Party, Response, Server};
use crate::pack::Packer;
use crate::*;

/// Each record that is taken is JSON, and is the same JSON after the sink has packed it.
fn check_entries(entries: &[u8], is_in_array: bool, indexer: &mut Indexer) -> Option<()> {
    let mut reader = Reader(entries);
    loop {
        let (entry, mut json) = (Entry::read(&mut reader, is_in_array).ok()?, Vec::new());
        let _ = (entry.opens_group(), Transcoder::new(1).time(entry.time, &mut Vec::new()));
        to_json(reader.value().ok()?, 64, &mut json).ok()?;
        let tree = serde_json::from_str::<serde_json::Value>(str::from_utf8(&json).ok()?).unwrap();
        let (packed, mut again) =
            (Packer::default().json(indexer.parse(&json).unwrap().root()).finish(), Vec::new());
        to_json(&packed, 70, &mut again).unwrap();
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&again).unwrap(), tree);
    }
}

#[test]
fn fuzz_forward() {
    let party = || Party { shared_key: "key".into(), hostname: "host".into() };
    let (server, mut indexer) = (Server { party: party(), users: [].into() }, Indexer::new(70));
    let client = Client { party: party(), username: String::new(), password: String::new() };
    let document =
        Indexer::new(8).parse(r#"{"a":[1,-2,0.5,null,true],"é":{"b":"c\n"}}"#.as_bytes()).unwrap();
    let entry = Packer::default().array(2).unsigned(7).json(document.root()).finish();
    let options = Packer::default().map(1).str("chunk").str("c").finish();
    let helo = Challenge::new(&server).helo();
    let seeds = [
        Packer::default().array(4).str("tag").raw(&entry[1..]).raw(&options).finish(),
        Packer::default().array(3).str("tag").array(1).raw(&entry).raw(&options).finish(),
        Packer::default().array(2).str("tag").bin(&entry.repeat(2)).finish(),
        Response::new(&client, &helo).unwrap().ping(),
        helo,
    ];
    sealpipe_fuzz::run(seeds, move |bytes| {
        assert!(Challenge::new(&server).judge(bytes).1.is_err());
        assert!(
            Response::new(&client, bytes).is_none_or(|response| response.check(bytes).is_err())
        );
        let _ = acknowledged_chunk(bytes);
        let Ok(Some(extent)) = Scanner::default().scan(bytes) else { return };
        match Message::parse(bytes, extent).ok().flatten().map(|message| message.entries) {
            Some(Entries::One(entry)) => check_entries(entry, false, &mut indexer),
            Some(Entries::Many(entries)) => check_entries(entries, true, &mut indexer),
            _ => None,
        };
    });
}
