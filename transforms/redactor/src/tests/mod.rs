mod recursive_v2;

use sealpipe_sdk::testkit::{self, Harness};

use super::*;

/// Stands for `§` in a test's event, so that no source file holds a secret-looking string.
const RANDOM: &str = concat!("Zq7Lm2Xv9Rt4", "Kp8Wn3Hs6Bd1", "Fy5Gc0Ja");

fn redactor(options: &str) -> Harness<Redactor> {
    testkit::module(options)
}

/// Checks each event's exact output, in which `█` is a mask, and that a second pass changes nothing.
fn assert_redacts(options: &str, cases: &[(&str, &str)]) {
    let mut redactor = redactor(options);
    for (event, want) in cases {
        let got = redactor.apply(&event.replace('§', RANDOM)).text;
        assert_eq!(got.replace(RANDOM, "§").replace(markers::MASK, "█"), *want, "{event}");
        assert_eq!(redactor.apply(&got).text, got, "a second pass over {event}");
    }
}
