use super::*;

const EVENTS: [&str; 2] = [r#"{"a":"text","b":[1,{"c":null}],"d":2.5}"#, r#"{"e":"\u00e9\n"}"#];

/// Reads records of five bytes and a text: what kind, an event, a start, an end, and the text's length.
fn outcome_of(mut bytes: &[u8]) -> wit::Outcome {
    let mut outcome = wit::Outcome {
        verdicts: vec![wit::Verdict::Keep; EVENTS.len()],
        rejections: Vec::new(),
        splices: Vec::new(),
        spliced_text: Vec::new(),
        emitted: Vec::new(),
        counts: Vec::new(),
    };
    while let Some((&[kind, event, start, end, length], rest)) = bytes.split_first_chunk() {
        let text;
        (text, bytes) = rest.split_at(rest.len().min(length.into()));
        let [event, start, end, length] = [event, start, end, length].map(u32::from);
        let name = || String::from_utf8_lossy(text).into_owned();
        match kind % 8 {
            0 => outcome.emitted.push(wit::Emitted {
                output: "findings".into(),
                event,
                json: text.into(),
            }),
            1 => outcome.rejections.push(wit::Rejection {
                reason: name(),
                message: name(),
                barred: start > 0,
            }),
            2 => outcome.counts.push(wit::Count { name: name(), rule: name(), amount: start }),
            3 => {
                outcome
                    .verdicts
                    .resize(outcome.verdicts.len().max(event as usize + 1), wit::Verdict::Keep);
                outcome.verdicts[event as usize] =
                    if start > 0 { wit::Verdict::Reject } else { wit::Verdict::Filter };
            }
            _ => {
                outcome.splices.push(wit::Splice { event, start, end, length });
                outcome.spliced_text.extend(text);
            }
        }
    }
    outcome
}

/// An answer that is taken accounts for every event, and gives JSON with the index that a new pass would.
#[test]
fn fuzz_module_output() {
    let (mut indexer, mut events) = (Indexer::new(100), Events::default());
    for line in EVENTS {
        events.push_with(&mut indexer, 99, 0, |text| text.extend(line.bytes())).unwrap();
    }
    let (events, limits) = (Arc::new(events), Limits::default());
    let seeds: [&[u8]; 5] = [
        // The second splice starts in the first one's string, and ends far past it.
        b"\x04\x00\x06\x08\x03new\x04\x00\x08\x27\x01x",
        b"\x04\x00\x06\x08\x03new\x04\x00\x23\x26\x04\"\\/\"",
        b"\x04\x00\x0b\x0c\x07,\"x\":7,\x00\x01\x00\x00\x02{}",
        b"\x03\x01\x01\x00\x00\x01\x00\x01\x00\x03bad\x02\x00\x01\x00\x01n",
        b"\x03\x00\x00\x00\x00\x04\x01\x06\x0c\x01x",
    ];
    sealpipe_fuzz::run(seeds, move |bytes| {
        let reader = Reader {
            events: &events,
            outputs: &["findings".into()],
            indexer: &mut indexer,
            limits: &limits,
            only_routes: bytes.len() % 2 == 1,
        };
        let Ok(Answer { outputs, filtered, .. }) = reader.read(outcome_of(bytes)) else { return };
        // An event that goes to a named output as it is does not count as filtered.
        let counted = outputs.events.len() + outputs.rejects.len() + filtered;
        let emitted: usize = outputs.named.iter().map(|(_, records)| records.len()).sum();
        assert!((counted..=counted + emitted).contains(&EVENTS.len()));
        for given in outputs.named.iter().map(|(_, records)| records).chain([&*outputs.events]) {
            let mut again = Events::default();
            for line in given.ndjson().split_inclusive(|byte| *byte == b'\n') {
                serde_json::from_slice::<&serde_json::value::RawValue>(line).unwrap();
                again
                    .push_with(&mut indexer, usize::MAX, 0, |text| {
                        text.extend(&line[..line.len() - 1])
                    })
                    .unwrap();
            }
            assert_eq!(given.documents().nodes, again.documents().nodes);
        }
    });
}
