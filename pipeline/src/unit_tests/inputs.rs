//! Turns a test's inputs into batches, as a source would.

use std::sync::Arc;

use sealpipe_core::{BuildContext, OptionError, Origin, Outputs};
use sealpipe_evidence::reports::FileDigest;
use sealpipe_policy::{Digest, read_signable};
use sealpipe_sources::decode::{Codec, DecodeOptions, Decoder, Decoding, Method};

use super::planted::Readings;
use super::spec::{Event, Input, UnitTest};
use crate::Config;
use crate::modules::refused;

#[derive(Default)]
pub struct Inputs<'a> {
    /// Each with the component that it goes to.
    pub batches: Vec<(&'a str, Outputs)>,
    pub files: Vec<FileDigest>,
    texts: Vec<Readings>,
}

impl<'a> Inputs<'a> {
    pub fn read(test: &'a UnitTest, config: &Config) -> Result<Self, OptionError> {
        let mut inputs = Self::default();
        for (at, input) in test.inputs.iter().enumerate() {
            inputs.add(input, config).map_err(|error| error.within(&format!("inputs[{at}]")))?;
        }
        let is_planted = |secret: &str| {
            !secret.is_empty() && inputs.texts.iter().any(|text| text.contain(secret))
        };
        match test.secrets().find(|(_, secret)| !is_planted(secret)) {
            Some((key, _)) => Err(OptionError::new(
                key,
                "no input holds this text, so its absence would show nothing",
                "plant it in an input",
            )),
            None => Ok(inputs),
        }
    }

    fn add(&mut self, input: &'a Input, config: &Config) -> Result<(), OptionError> {
        let options = decode_options(config, &input.insert_at)?;
        let is_json = options.decoding.codec == Codec::Json;
        let context = BuildContext { base_dir: config.base_dir(), limits: config.settings.limits };
        let decoder = Decoder::new(options, &context)?;

        let events =
            input.log_fields.iter().cloned().map(Event::Fields).chain(input.events.clone());
        // Each with whether it may spread over several lines.
        let mut texts: Vec<_> = events
            .map(|event| event.text())
            .map(|text| (text.trim().contains('\n'), text.into_bytes()))
            .collect();
        if let Some(path) = &input.file {
            let text = read_signable(&config.base_dir().join(path));
            let text = text.map_err(|refusal| refused("file", &refusal))?;
            let digest =
                FileDigest { path: path.display().to_string(), sha256: Digest::of(&text).hex() };
            self.files.push(digest);
            texts.push((path.extension().is_some_and(|extension| extension == "json"), text));
        }
        if texts.iter().all(|(_, text)| text.trim_ascii().is_empty()) {
            return Err(OptionError::new(
                "",
                "it has no events",
                "add `events`, `log_fields` or `file`",
            ));
        }
        let origin = Arc::new(Origin { source: input.insert_at.clone(), ..Origin::default() });
        for (may_spread, text) in texts {
            let method =
                if is_json && may_spread { Method::Json } else { Method::NewlineDelimited };
            self.batches.push((&input.insert_at, decoder.decode(&origin, method, 0, &text)));
            self.texts.push(Readings::of(&text));
        }
        if config.settings.sources.contains_key(&input.insert_at) {
            return Ok(());
        }
        // Only a source has an output for what is not an event.
        let mut here = self.batches.iter().filter(|(inlet, _)| *inlet == input.insert_at);
        match here.find_map(|(_, outputs)| outputs.rejects.first()) {
            Some(reject) => Err(OptionError::new(
                "",
                format!("an input is not an event: {}", reject.message),
                "correct it, or insert it at a source to see it rejected",
            )),
            None => Ok(()),
        }
    }
}

/// The options of a source that shape its events. A transform has none.
fn decode_options(config: &Config, component: &str) -> Result<DecodeOptions, OptionError> {
    let Some(mut table) = config.settings.sources.get(component).cloned() else {
        return Ok(DecodeOptions::default());
    };
    Ok(DecodeOptions {
        decoding: table.take::<Decoding>("decoding")?.unwrap_or_default(),
        source_key: table.take("source_key")?,
        offset_key: table.take("offset_key")?,
        ..DecodeOptions::default()
    })
}
