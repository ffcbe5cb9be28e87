//! The ban on fields that carry a model's raw reasoning.

use sealpipe_sdk::json::{Kind, key_hash};
use sealpipe_sdk::{Event, Reason};

use crate::alert;
use crate::paths::KnownNames;

pub const KEYS: [&str; 4] = ["thought", "chain_of_thought", "scratchpad", "raw_reasoning"];
const SLOTS: usize = 64;
/// Each key's hash, in the slot that it falls in.
static HASHES: [u32; SLOTS] = {
    let (mut hashes, mut key) = ([u32::MAX; SLOTS], 0);
    while key < KEYS.len() {
        let hash = key_hash(KEYS[key].as_bytes());
        assert!(hashes[hash as usize % SLOTS] == u32::MAX, "two keys share a slot");
        hashes[hash as usize % SLOTS] = hash;
        key += 1;
    }
    hashes
};

/// What stands under a banned key, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holds {
    Reasoning,
    /// As in Gemini's `thought: true`, which marks the text beside it as reasoning.
    SetFlag,
    UnsetFlag,
}

#[inline(never)]
pub fn check(event: &mut Event<'_>, allow_flags: bool, names: &KnownNames) -> Result<(), Reason> {
    // One table look-up a node, since every node of every event comes through here.
    let is_banned = |hash: u32| HASHES[hash as usize % SLOTS] == hash;
    if event.root().may_hold_key(is_banned) { judge(event, allow_flags, names) } else { Ok(()) }
}

#[cold]
fn judge(event: &mut Event<'_>, allow_flags: bool, names: &KnownNames) -> Result<(), Reason> {
    let root = event.root();
    let banned = root.walk().filter(|node| node.kind() == Kind::Key).filter_map(|key| {
        let name = KEYS.into_iter().find(|name| key.is(name))?;
        let value = key.at(key.position() + 1);
        let holds = match value.kind() {
            Kind::True => Holds::SetFlag,
            Kind::False | Kind::Null => Holds::UnsetFlag,
            _ => Holds::Reasoning,
        };
        Some((holds, name, value))
    });
    let worst = banned.min_by_key(|(holds, ..)| *holds);
    let Some((holds, name, value)) =
        worst.filter(|(holds, ..)| *holds == Holds::Reasoning || !allow_flags)
    else {
        return Ok(());
    };
    let advice = if holds == Holds::Reasoning {
        ""
    } else {
        "; it is only a flag, so if a redactor removes reasoning, set `allow_reasoning_flags = true`"
    };
    let path = names.path_to(root, value);
    let message = format!("the event has a field named `{name}`, at `{path}`{advice}");
    let reason = Reason::new("raw_reasoning", message);
    alert::raise(event, root, &reason);
    // An unset flag marks no reasoning, so the event may be kept for replay like any other reject.
    Err(if holds == Holds::UnsetFlag { reason } else { reason.barred() })
}
