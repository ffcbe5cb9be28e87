use proptest::prelude::*;
use sealpipe_testkit::{Rig, lines};

use super::*;

/// Events, and the reason, message and offset of each reject.
type Decodings = (Vec<String>, Vec<(String, String, u64)>);

/// Decodes input that comes in reads of `step` bytes.
fn decode(options: DecodeOptions, input: &[u8], step: usize) -> Decodings {
    let rig = Rig::default();
    let decoder = Arc::new(Decoder::new(options, &rig.build_context()).unwrap());
    let (mut framer, mut pieces) = (Framer::new(decoder.clone(), rig.sealer()), Vec::new());
    for part in input.chunks(step) {
        framer.room(part.len()).extend_from_slice(part);
        pieces.extend(framer.frames().unwrap().into_iter().map(|frame| frame.piece));
    }
    pieces.extend(framer.finish().unwrap());
    let origin = Arc::new(Origin {
        source: "app".into(),
        file: Some("a\".log".into()),
        ..Origin::default()
    });
    let mut all = Decodings::default();
    for outputs in pieces.into_iter().map(|piece| piece.decode(&decoder, origin.clone())) {
        all.0.extend(lines(&outputs.events));
        all.1.extend(outputs.rejects.into_iter().map(|r| (r.reason, r.message, r.offset)));
    }
    all
}

fn stamped() -> DecodeOptions {
    let [source_key, file_key, offset_key] = ["s", "f", "o"].map(|key| Some(key.to_owned()));
    DecodeOptions { source_key, file_key, offset_key, ..DecodeOptions::default() }
}

fn text() -> DecodeOptions {
    DecodeOptions { decoding: Decoding { codec: Codec::Bytes }, ..DecodeOptions::default() }
}

fn auto() -> DecodeOptions {
    DecodeOptions { decoding: Decoding { codec: Codec::Auto }, ..DecodeOptions::default() }
}

fn documents() -> DecodeOptions {
    DecodeOptions { framing: Framing { method: Some(Method::Json) }, ..DecodeOptions::default() }
}

#[test]
fn input_as_people_save_it_gives_the_same_events() {
    let (a, b) = (r#"{"a":1e-5,"s":"\u0041}\"{"}"#, r#"{"b":[{"c":2.0}]}"#);
    for (case, options, input) in [
        ("clean", DecodeOptions::default as fn() -> _, format!("{a}\n{b}\n")),
        ("BOM and CRLF", DecodeOptions::default, format!("\u{feff}{a}\r\n{b}\r\n")),
        ("two files joined", DecodeOptions::default, format!("{a}\n\u{feff}{b}\n")),
        ("blank lines", DecodeOptions::default, format!("\n \t\r\n{a}\n\n  {b} \n\n")),
        ("no final newline", DecodeOptions::default, format!("{a}\n{b}")),
        ("a pretty array", DecodeOptions::default, format!("\u{feff}[\r\n  {a},\r\n  {b}\r\n]")),
        ("lines, of any kind", auto, format!("\u{feff}{a}\r\n\r\n{b}")),
        ("an array, of any kind", auto, format!("[ {a}, {b} ]")),
        ("an array on one line", DecodeOptions::default, format!("\u{feff}[{a},{b}]\n")),
        ("no separator", documents, format!("{a}{b}")),
    ] {
        for step in [1, 7, 1000] {
            let got = decode(options(), input.as_bytes(), step);
            assert_eq!(got, (vec![a.into(), b.into()], vec![]), "{case}, {step} bytes a read");
        }
    }
}

#[test]
fn pretty_printed_objects_become_one_line_each() {
    let (events, rejects) = decode(DecodeOptions::default(), b"{\n \"a\": {}\n}\n{\n}\n", 3);
    assert_eq!((events, rejects), (vec![r#"{  "a": {} }"#.into(), "{ }".into()], vec![]));
}

#[test]
fn a_bad_line_is_one_reject_with_its_cause_and_its_neighbours_arrive() {
    let (deep, long) = ("{\"a\":".repeat(129), format!("{{\"a\":\"{}\"}}", "x".repeat(2000)));
    for (line, reason, message) in [
        (&b"{\"a\":hunter2}"[..], "malformed_json", "at byte 5"),
        (b"{\"a\":1,}", "malformed_json", "at byte 7"),
        (b"{\"a\":{\"b\":1}", "malformed_json", "ends early"),
        (b"{\"a\":1} {\"b\":2}", "malformed_json", "at byte 8"),
        (b"hunter2 logged in", "malformed_json", "`decoding.codec = \"auto\"`"),
        (b"{\"a\":\"\xff\"}", "invalid_utf8", "at byte 6"),
        (b"\xff\xfe{\0}\0", "invalid_utf8", "UTF-16"),
        (b"\0{\0}\0", "invalid_utf8", "UTF-16"),
        (b"{}\r{}", "malformed_json", "CR alone"),
        (b"7", "not_an_object", "not an object"),
        (b"[{\"a\":1}]", "not_an_object", "`framing.method = \"json\"`"),
        (b"{\"allowed\":false,\"allowed\":true}", "duplicate_key", "at byte 17"),
        (b"{\"s\":1,\"s\":2}", "duplicate_key", "at byte 7"),
        (deep.as_bytes(), "too_deep", "128 levels"),
        (long.as_bytes(), "too_large", "1000 bytes"),
    ] {
        for step in [100, 10_000] {
            let options = DecodeOptions { max_line_bytes: Some(ByteSize(1000)), ..stamped() };
            let (events, rejects) = decode(options, &[b"{}\n", line, b"\n{}\n"].concat(), step);
            let [(got_reason, got_message, 3)] = &rejects[..] else { panic!("{rejects:?}") };
            assert_eq!((events.len(), got_reason.as_str()), (2, reason), "{got_message}");
            assert!(
                got_message.contains(message) && !got_message.contains("hunter2"),
                "{got_message}"
            );
        }
    }
}

#[test]
fn stamps_are_added_and_override_the_events_own_fields() {
    for (line, want) in [
        (r#"{"a":1}"#, r#"{"a":1,"s":"app","f":"a\".log","o":1}"#),
        (r#"{ }"#, r#"{ "s":"app","f":"a\".log","o":1}"#),
        (
            r#"{"\u0073":"forged","a":{"o":2}}"#,
            r#"{"\u0073":"app","a":{"o":2},"f":"a\".log","o":1}"#,
        ),
    ] {
        assert_eq!(decode(stamped(), format!("\n{line}\n").as_bytes(), 99).0, [want]);
    }
}

#[test]
fn plain_text_becomes_a_message() {
    let (events, rejects) = decode(text(), b"\xef\xbb\xbf say \"hi\"\r\n\n\xff\n[\n{", 4);
    assert_eq!(
        events,
        [r#"{"message":" say \"hi\""}"#, r#"{"message":"["}"#, r#"{"message":"{"}"#]
    );
    assert_eq!(rejects, [("invalid_utf8".into(), "invalid UTF-8 at byte 0".into(), 15)]);
}

#[test]
fn lines_that_can_only_be_redacted_together_are_one_event() {
    let key = [
        "-----BEGIN RSA PRIVATE",
        " KEY-----\r\nProc-Type: 4\n\nQUJD\n  QQ==\n-----END RSA PRIVATE KEY-----",
    ]
    .concat();
    let message = |text: &str| serde_json::json!({"message": text}).to_string();
    for (case, options, input, want, want_rejects) in [
        (
            "a key",
            text as fn() -> _,
            format!("a: {key}\nb\n"),
            vec![message(&format!("a: {key}")), message("b")],
            0,
        ),
        (
            "a key's end",
            auto,
            "-----END PRIVATE KEY-----\nb".into(),
            vec![message("-----END PRIVATE KEY-----"), message("b")],
            0,
        ),
        (
            "text and JSON",
            auto,
            "[1] a\n{\"b\":1}\n{c}\n".into(),
            vec![message("[1] a"), "{\"b\":1}".into(), message("{c}")],
            0,
        ),
        (
            "an object",
            auto,
            "a\n{\n \"b\": 1\n}\nc".into(),
            vec![message("a"), "{  \"b\": 1 }".into(), message("c")],
            0,
        ),
        (
            "after a prefix",
            auto,
            "a [{\n b\n}, {\n c\n}]\n d".into(),
            vec![message("a [{\n b\n}, {\n c\n}]"), message(" d")],
            0,
        ),
        ("never closed", auto, "a {\n b\nc\n".into(), vec![message("a {\n b"), message("c")], 0),
        ("cut short", auto, "{\"a\":{\n{}\n".into(), vec!["{}".into()], 1),
        ("between objects", auto, "[{\"a\":1}, \"b\"]".into(), vec!["{\"a\":1}".into()], 1),
    ] {
        for step in [1, 7, 1000] {
            let (events, rejects) = decode(options(), input.as_bytes(), step);
            assert_eq!(
                (&events, rejects.len()),
                (&want, want_rejects),
                "{case}, {step} bytes a read"
            );
        }
    }
}

#[test]
fn options_that_conflict_are_refused() {
    for (options, key) in [
        (DecodeOptions { max_line_bytes: Some(ByteSize(9 << 20)), ..text() }, "max_line_bytes"),
        (DecodeOptions { source_key: Some("message".into()), ..text() }, "source_key"),
        (DecodeOptions { offset_key: Some("s".into()), ..stamped() }, "offset_key"),
        (DecodeOptions { framing: documents().framing, ..text() }, "framing.method"),
    ] {
        assert_eq!(Decoder::new(options, &Rig::default().build_context()).err().unwrap().key, key);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_size_of_the_reads_changes_nothing(
        parts in prop::collection::vec(prop::sample::select(&[
            "{\"a\":1}", "{\"a\":\"a line that is past the limit\"}", "{", "}", "[", "]", ",", "\"",
            "\\", "\n", "\n", "\r\n", " ", "7", "-----BEGIN PRIVATE KEY-----\n",
        ][..]), 0..40),
        options in prop::sample::select(&[stamped as fn() -> _, text, auto, documents][..]),
        step in 1..20_usize,
    ) {
        let options = || DecodeOptions { max_line_bytes: Some(ByteSize(24)), ..options() };
        let input = parts.concat();
        prop_assert_eq!(decode(options(), input.as_bytes(), step), decode(options(), input.as_bytes(), 1 << 20));
    }
}

#[test]
fn only_a_gate_event_may_be_a_bare_token() {
    // In base64: {"typ":"gate-event+jwt"} and {"typ":"JWT"}.
    let [gate, other] = ["eyJ0eXAiOiJnYXRlLWV2ZW50K2p3dCJ9", "eyJ0eXAiOiJKV1QifQ"]
        .map(|header| format!("{header}.e30.{}", "A".repeat(86)));
    let input = format!("\u{feff}{gate}\r\n{other}\n{gate}\r{gate}\n {gate} ");
    let (events, rejects) = decode(DecodeOptions::default(), input.as_bytes(), 7);
    assert_eq!((events, rejects.len()), (vec![format!(r#"{{"jws":"{gate}"}}"#); 2], 2));
    assert!(rejects[1].1.contains("a line to itself"), "{rejects:?}");

    let decoder = Decoder::new(DecodeOptions::default(), &Rig::default().build_context()).unwrap();
    let lines = [&gate[..], &gate[..gate.len() - 1], &other];
    assert_eq!(lines.map(|line| decoder.is_whole(line.as_bytes())), [true, false, false]);
}

#[test]
fn the_parts_of_a_containers_line_are_joined_wherever_reads_end() {
    let docker =
        |text: &str, stream: &str| format!(r#"{{"log":"{text}","stream":"{stream}","time":"1"}}"#);
    let full = "x".repeat(16 << 10);
    let as_lines = |lines: &[String]| (lines.join("\n") + "\n").into_bytes();
    let message = |line: &str| format!(r#"{{"message":"{line}"}}"#);
    let apart = [docker(&full, "stdout"), docker(r"b\n", "stderr"), docker(r"a\n", "stdout")];
    let unended = [docker("short", "stdout"), docker(&format!("{full}x"), "stdout")];
    let as_they_are = || DecodeOptions {
        framing: Framing { method: Some(Method::NewlineDelimited) },
        ..DecodeOptions::default()
    };
    type Options = fn() -> DecodeOptions;
    let cases: [(Options, _, _, &[u64]); 5] = [
        (
            DecodeOptions::default,
            as_lines(&apart),
            vec![apart[1].clone(), docker(&format!(r"{full}a\n"), "stdout")],
            &[],
        ),
        (as_they_are, as_lines(&apart), apart.to_vec(), &[]),
        (DecodeOptions::default, as_lines(&unended), unended.to_vec(), &[]),
        (
            text,
            b"1 stdout P \xc3\r\n2 stderr P b\n3 stdout P \xa9 \n4 stdout F a\n5 stderr F\n"
                .to_vec(),
            vec![message("4 stdout F é a"), message("5 stderr F b")],
            &[],
        ),
        (
            text,
            b"1 stdout F a\n2 stdout P b\n3 stderr F c\n".to_vec(),
            vec![message("1 stdout F a"), message("3 stderr F c")],
            &[13],
        ),
    ];
    for (case, (options, input, events, rejects)) in cases.into_iter().enumerate() {
        for step in [1, 7, 4096, input.len()] {
            let decoded = decode(options(), &input, step);
            let offsets: Vec<_> = decoded.1.iter().map(|(_, _, offset)| *offset).collect();
            assert!(decoded.0 == events && offsets == rejects, "case {case}, step {step}");
        }
    }
}

#[test]
fn a_log_is_known_for_what_it_is_however_it_starts() {
    let parts = "1 stdout P password=hun\n1 stdout F ter\n";
    for start in ["", "\u{feff}", "\r\n\n"] {
        for step in [1, 4096] {
            let (events, _) = decode(text(), [start, parts].concat().as_bytes(), step);
            assert_eq!(events, [r#"{"message":"1 stdout F password=hunter"}"#], "{start:?}");
        }
    }
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = Vec::from_iter("\u{feff}a\nда password=x\n".encode_utf16().flat_map(bytes));
        assert_eq!(decode(text(), &utf16, 4096).0, [""; 0]);
    }
}

/// The first byte is the size of each read.
#[test]
fn fuzz_framing() {
    let seeds = [
        "\x03\u{feff}{\"a\":1}\r\n\n{\"s\":[]}\nx\n{}",
        "\x05[\n {\"a\":\"}\\\"\"},\n 7, {\n\"b\":{}}\n]",
    ];
    sealpipe_fuzz::run(seeds, |input| {
        let Some((&step, text)) = input.split_first() else { return };
        for method in [Method::NewlineDelimited, Method::Json] {
            let options =
                || DecodeOptions { framing: Framing { method: Some(method) }, ..stamped() };
            // Zeros at a file's start are a hole, which one read can show and another cannot.
            if !text.starts_with(&[0]) {
                assert_eq!(
                    decode(options(), text, usize::from(step).max(1)),
                    decode(options(), text, usize::MAX)
                );
            }
        }
    });
}
