//! Ties a [`Transform`] to the WIT contract.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use sealpipe_json::Documents;

use self::bindings::exports::sealpipe::module::transform as wit;
use crate::{Effects, File, Setup, Transform, Verdict, event};

#[allow(unsafe_code, reason = "generated glue for the canonical ABI")]
pub mod bindings {
    wit_bindgen::generate!({ world: "module", pub_export_macro: true });
}

pub struct Module<T>(PhantomData<T>);

thread_local! {
    static TRANSFORM: RefCell<Box<dyn Any>> = RefCell::new(Box::new(()));
}

impl<T: Transform> wit::Guest for Module<T> {
    fn configure(setup: wit::Setup) -> Result<Vec<String>, wit::ConfigError> {
        let file = |wit::File { option_name, path, contents, sha256, signed }| File {
            option_name,
            path,
            contents,
            sha256,
            signed,
        };
        let setup = Setup {
            options: setup.options,
            module_sha256: setup.module_sha256,
            files: setup.files.into_iter().map(file).collect(),
            keys: setup.keys.into_iter().map(|key| (key.name, key.version)).collect(),
        };
        let transform = T::configure(&setup).map_err(|error| wit::ConfigError {
            key: error.key,
            problem: error.problem,
            fix: error.fix,
        })?;
        let outputs = transform.outputs();
        TRANSFORM.set(Box::new(transform));
        Ok(outputs)
    }

    fn process(batch: wit::Batch) -> wit::Outcome {
        let batch = Documents {
            text: &batch.text,
            nodes: batch.nodes.as_chunks().0,
            ends: batch.ends.as_chunks().0,
        };
        Self::with(|transform| process(transform, batch))
    }

    fn fire(timers: Vec<Vec<u8>>) -> wit::Outcome {
        let mut effects = Effects::default();
        Self::with(|transform| timers.iter().for_each(|timer| transform.fire(timer, &mut effects)));
        outcome_of(effects)
    }
}

impl<T: Transform> Module<T> {
    fn with<R>(call: impl FnOnce(&mut T) -> R) -> R {
        TRANSFORM.with_borrow_mut(|transform| {
            call(transform.downcast_mut().expect("configure came first"))
        })
    }
}

fn process<T: Transform>(transform: &mut T, batch: Documents<'_>) -> wit::Outcome {
    let (mut verdicts, mut rejections) = (Vec::with_capacity(batch.len()), Vec::new());
    let (mut splices, mut spliced_text) = (Vec::new(), Vec::new());
    let effects = event::run(transform, batch, |index, verdict, editor| {
        verdicts.push(match verdict {
            Verdict::Keep => wit::Verdict::Keep,
            Verdict::Filter => wit::Verdict::Filter,
            Verdict::Reject(reason) => {
                rejections.push(wit::Rejection {
                    reason: reason.code.into(),
                    message: reason.message,
                    barred: reason.barred,
                });
                wit::Verdict::Reject
            }
        });
        if !editor.is_empty() {
            editor.drain(batch.root(index), |span, text| {
                let (start, end) = (span.start as u32, span.end as u32);
                splices.push(wit::Splice {
                    event: index as u32,
                    start,
                    end,
                    length: text.len() as u32,
                });
                spliced_text.extend_from_slice(text);
            });
        }
    });
    wit::Outcome { verdicts, rejections, splices, spliced_text, ..outcome_of(effects) }
}

fn outcome_of(effects: Effects) -> wit::Outcome {
    let emitted =
        |event::Emitted { output, event, json }| wit::Emitted { output, event: event as u32, json };
    let count =
        |event::Count { name, rule, amount }| wit::Count { name: name.into(), rule, amount };
    wit::Outcome {
        verdicts: Vec::new(),
        rejections: Vec::new(),
        splices: Vec::new(),
        spliced_text: Vec::new(),
        emitted: effects.emitted.into_iter().map(emitted).collect(),
        counts: effects.counts.into_iter().map(count).collect(),
    }
}
