//! Holds one message as it passes. Of one that is too large it keeps only an outline.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const MAX_OUTLINE_BYTES: usize = 4096;
/// So that a few large messages cannot starve the ordinary ones.
const FREE_BYTES: usize = 16 << 10;
const MESSAGES_AT_THE_LIMIT: usize = 4;

/// Bounds one message, and all that are held at once.
pub struct Budget {
    each: usize,
    left: AtomicUsize,
}

impl Budget {
    pub fn new(each: usize) -> Arc<Self> {
        Arc::new(Self { each, left: each.saturating_mul(MESSAGES_AT_THE_LIMIT).into() })
    }
}

pub struct Capture {
    budget: Arc<Budget>,
    bytes: Vec<u8>,
    taken: usize,
    length: usize,
    outline: Option<Outline>,
}

/// Follows JSON text, and keeps its top level with each inner array or object emptied.
#[derive(Default)]
struct Outline {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Capture {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), bytes: Vec::new(), taken: 0, length: 0, outline: None }
    }

    pub fn push(&mut self, more: &[u8]) {
        self.length = self.length.saturating_add(more.len());
        if self.outline.is_none() && !self.make_room() {
            let whole = std::mem::take(&mut self.bytes);
            self.outline.insert(Outline::default()).push(&whole, &mut self.bytes);
            self.give_back();
        }
        match &mut self.outline {
            Some(outline) => outline.push(more, &mut self.bytes),
            None => self.bytes.extend_from_slice(more),
        }
    }

    /// If not, the bytes are its outline.
    pub fn is_whole(&self) -> bool {
        self.outline.is_none()
    }

    /// For a message whose inner parts are not JSON, such as a result that holds `NaN`.
    pub fn outline(&self) -> Vec<u8> {
        let mut outline = Vec::new();
        Outline::default().push(&self.bytes, &mut outline);
        outline
    }

    pub fn is_over_the_limit(&self) -> bool {
        self.length > self.budget.each
    }

    pub fn length(&self) -> usize {
        self.length
    }

    fn make_room(&mut self) -> bool {
        let needed = self.length.saturating_sub(FREE_BYTES) - self.taken;
        let take = |left: usize| left.checked_sub(needed);
        let has_room = !self.is_over_the_limit()
            && self.budget.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok();
        self.taken += if has_room { needed } else { 0 };
        has_room
    }

    fn give_back(&mut self) {
        self.budget.left.fetch_add(std::mem::take(&mut self.taken), Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for Capture {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl Outline {
    fn push(&mut self, text: &[u8], out: &mut Vec<u8>) {
        for &byte in text {
            let before = self.depth;
            match (self.is_in_string, byte) {
                (true, _) if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.is_in_string ^= true,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.depth.min(before) <= 1 && out.len() < MAX_OUTLINE_BYTES {
                out.push(byte);
            }
        }
    }
}

#[test]
fn an_outline_keeps_the_id_wherever_it_stands() {
    let budget = Budget::new(20);
    for (message, want) in [
        (r#"{"id":1,"a":[2]}"#, r#"{"id":1,"a":[2]}"#),
        (r#"{"result":{"id":2,"text":"}\"\\"},"id":"{"}"#, r#"{"result":{},"id":"{"}"#),
        (r#"{"id":7,"error":{"a":[[1],{"b":"]"}]}}"#, r#"{"id":7,"error":{}}"#),
    ] {
        let mut capture = Capture::new(&budget);
        message.as_bytes().chunks(3).for_each(|piece| capture.push(piece));
        assert_eq!((capture.as_ref(), capture.is_whole()), (want.as_bytes(), message == want));
    }
}

#[test]
fn messages_share_the_budget_and_give_it_back() {
    let (budget, large) = (Budget::new(1 << 20), vec![b' '; 1 << 20]);
    let hold = |bytes: &[u8]| {
        let mut capture = Capture::new(&budget);
        capture.push(bytes);
        capture
    };
    let held: Vec<_> = (0..6).map(|_| hold(&large)).collect();
    assert_eq!(held.iter().filter(|capture| capture.is_whole()).count(), MESSAGES_AT_THE_LIMIT);
    assert!(hold(b"{}").is_whole());
    drop(held);
    assert!(hold(&large).is_whole());
}
