//! Pattern search on behalf of a guest. The instances of one transform share what they compile.

use std::sync::{Arc, Mutex, PoisonError};

use sealpipe_core::Events;
use sealpipe_search::{Keyword, Match, Pattern, PatternSet, Scratch};
use wasmtime::component::{HasSelf, Linker};

use crate::bindings::sealpipe::module::search as wit;
use crate::fault::Fault;
use crate::instance::Guest;

const MAX_SETS: usize = 16;

#[derive(Clone, Default)]
pub struct CompiledSets(Arc<Mutex<Vec<Compiled>>>);

struct Compiled {
    patterns: Vec<Pattern>,
    set: Arc<PatternSet>,
}

pub struct Search {
    shared: CompiledSets,
    sets: Vec<Arc<PatternSet>>,
    scratch: Scratch,
    /// The batch of the call under way, so that it need not cross the boundary again.
    pub batch: Option<Arc<Events>>,
}

impl Search {
    pub fn new(shared: CompiledSets) -> Self {
        Self { shared, sets: Vec::new(), scratch: Scratch::default(), batch: None }
    }

    fn set(&self, handle: u32) -> Result<Arc<PatternSet>, Fault> {
        self.sets
            .get(handle as usize)
            .cloned()
            .ok_or(Fault::Misuse("used a pattern set that it had not compiled"))
    }
}

impl wit::Host for Search {
    fn compile(
        &mut self,
        patterns: Vec<wit::Pattern>,
    ) -> wasmtime::Result<Result<u32, wit::BadPattern>> {
        if self.sets.len() == MAX_SETS {
            return Err(Fault::Misuse("compiled too many pattern sets").into());
        }
        let keyword = |wit::Keyword { text, starts_word }| Keyword { text, starts_word };
        let pattern = |wit::Pattern { regex, keywords }| Pattern {
            regex,
            keywords: keywords.into_iter().map(keyword).collect(),
        };
        let patterns: Vec<_> = patterns.into_iter().map(pattern).collect();
        let mut shared = self.shared.0.lock().unwrap_or_else(PoisonError::into_inner);
        let set = match shared.iter().find(|compiled| compiled.patterns == patterns) {
            Some(compiled) => compiled.set.clone(),
            None => match PatternSet::new(&patterns).map(Arc::new) {
                Ok(set) => {
                    shared.truncate(MAX_SETS - 1);
                    shared.push(Compiled { patterns, set: set.clone() });
                    set
                }
                Err(bad) => {
                    return Ok(Err(wit::BadPattern {
                        pattern: bad.pattern as u32,
                        problem: bad.problem,
                    }));
                }
            },
        };
        self.sets.push(set);
        Ok(Ok(self.sets.len() as u32 - 1))
    }

    fn find(&mut self, handle: u32, text: Vec<u8>) -> wasmtime::Result<Vec<wit::Found>> {
        Ok(self.set(handle)?.find(&text, &mut self.scratch).into_iter().map(found).collect())
    }

    fn scan(&mut self, handle: u32) -> wasmtime::Result<Vec<wit::FoundInBatch>> {
        let set = self.set(handle)?;
        let batch = self.batch.as_ref().ok_or(Fault::Misuse("scanned with no batch under way"))?;
        let mut hits = Vec::new();
        set.scan(batch.documents(), &mut self.scratch, |event, node, matches| {
            let (event, node) = (event as u32, node as u32);
            hits.extend(matches.into_iter().map(|hit| wit::FoundInBatch {
                event,
                node,
                found: found(hit),
            }));
        });
        Ok(hits)
    }
}

fn found(hit: Match) -> wit::Found {
    wit::Found {
        pattern: hit.pattern as u32,
        start: hit.span.start as u32,
        end: hit.span.end as u32,
    }
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wit::add_to_linker::<_, HasSelf<Search>>(linker, |guest| &mut guest.search)
}
