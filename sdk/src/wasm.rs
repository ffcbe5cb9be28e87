//! Ties a [`Transform`] to the WIT contract.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use sealpipe_json::Documents;

use self::bindings::exports::sealpipe::module::transform as wit;
use crate::{File, Setup, Transform, Verdict, event};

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
        let file = |wit::File { option_name, path, contents, sha256 }| File {
            option_name,
            path,
            contents,
            sha256,
        };
        let setup = Setup {
            options: setup.options,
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
        TRANSFORM.with_borrow_mut(|transform| {
            process::<T>(transform.downcast_mut().expect("configured"), batch)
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
    let emitted =
        |event::Emitted { output, event, json }| wit::Emitted { output, event: event as u32, json };
    let count =
        |event::Count { name, rule, amount }| wit::Count { name: name.into(), rule, amount };
    wit::Outcome {
        verdicts,
        rejections,
        splices,
        spliced_text,
        emitted: effects.emitted.into_iter().map(emitted).collect(),
        counts: effects.counts.into_iter().map(count).collect(),
    }
}
