//! Follows every rule's paths at once, a key at a time.
//!
//! Arrays and numeric segments are transparent, and a dotted key is as many steps as it has
//! segments, so one path fits a nested event and its flattened form.

use super::indices;
use crate::names;

/// One bit for each segment that may come next.
pub type PathState = u128;

#[derive(Default)]
pub struct Paths {
    segments: Vec<Segment>,
    pub start: PathState,
    any_depth: PathState,
}

enum Segment {
    Words(String),
    /// `*`
    Any,
    /// `**`
    AnyDepth,
    End,
}

impl Paths {
    /// Returns the states in which one of these paths has matched.
    pub fn add(&mut self, paths: &[String]) -> Result<PathState, String> {
        let mut ends = 0;
        for path in paths {
            let first = self.segments.len();
            for segment in path.split('.') {
                let words = names::words(segment);
                self.segments.push(match segment {
                    "*" => Segment::Any,
                    "**" => Segment::AnyDepth,
                    _ if words.is_empty() || segment.contains(['*', '[']) => {
                        return Err(format!("in `{path}`, `{segment}` is not a name, `*` or `**`"));
                    }
                    _ => Segment::Words(words),
                });
            }
            self.segments.push(Segment::End);
            if self.segments.len() > PathState::BITS as usize {
                return Err(format!("the paths have over {} segments in all", PathState::BITS));
            }
            for (index, segment) in self.segments.iter().enumerate().skip(first) {
                self.any_depth |= PathState::from(matches!(segment, Segment::AnyDepth)) << index;
            }
            self.start = self.with_skips(self.start | 1 << first);
            ends |= 1 << (self.segments.len() - 1);
        }
        Ok(ends)
    }

    pub fn step(&self, state: PathState, key: &str) -> PathState {
        names::words(key).split('.').fold(state, |state, name| {
            let moved = indices(state).map(|index| match &self.segments[index] {
                Segment::Words(words) if words == name => 2 << index,
                Segment::Any => 2 << index,
                Segment::AnyDepth => 1 << index,
                Segment::Words(_) | Segment::End => 0,
            });
            self.with_skips(moved.fold(0, |state, bit: PathState| state | bit))
        })
    }

    /// `**` may also stand for no segment.
    fn with_skips(&self, state: PathState) -> PathState {
        let skipped = state | (state & self.any_depth) << 1;
        if skipped == state { state } else { self.with_skips(skipped) }
    }
}
