//! Correlates a prompt gate's signed decisions, to find probing that no one request shows (AID-D-001.006).
//!
//! - Every gate event gets one result, and every event passes on untouched.
//! - A batch's signatures are checked together, its state is read together, and each entry is written once.
//! - What an event costs is bounded by the policy's thresholds, however many events its window holds.
//! - An event that is refused, or that the policy does not cover, touches no state.

mod correlate;
mod marks;
mod result;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod token;
mod window;

use sealpipe_detector::{Findings, input};
use sealpipe_evidence::gate::{self, Input};
use sealpipe_sdk::json::Documents;
use sealpipe_sdk::{ConfigError, Configure, Event, Setup, Transform, Verdict, clock};

use crate::correlate::{Correlation, Work};
use crate::result::{Judgement, Names, Outcome, Record, Writer};
use crate::settings::Settings;
use crate::token::{Reader, Refusal};

struct GateCorrelator {
    settings: Settings,
    reader: Reader,
    writer: Writer,
    /// For each event of the batch under way.
    records: Vec<Option<Record>>,
}

impl Configure for GateCorrelator {
    fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let settings = Settings::configure(setup)?;
        Ok(Self {
            reader: Reader::configure(setup)?,
            writer: Writer::new(setup, settings.policy_sha256),
            records: Vec::new(),
            settings,
        })
    }
}

impl Transform for GateCorrelator {
    fn prepare(&mut self, batch: Documents<'_>) {
        let Self { settings, reader, writer, records } = self;
        let moment = clock::current();
        let find = |(index, event)| Some((index, Input::of(event, &settings.field)?));
        let inputs: Vec<_> = batch.roots().enumerate().filter_map(find).collect();
        let tokens = inputs.iter().filter(|(_, input)| matches!(input, Input::Token(_)));
        let mut tokens =
            reader.read(tokens.map(|(_, token)| token.bytes()), &settings.policy).into_iter();

        records.clear();
        records.resize_with(batch.len(), || None);
        let mut work = Vec::with_capacity(inputs.len());
        for (index, input) in &inputs {
            let digest = input::sha256(input.bytes());
            if let Input::CanaryFinding(request_id) = input {
                let request = gate::uuid(request_id).filter(|_| settings.weighs_canaries());
                work.extend(request.map(|request| (*index, digest, Work::Canary(request))));
                continue;
            }
            let (names, outcome, received_at) = match tokens.next().expect("each token was read") {
                Err(Refusal { cause, names }) => (names, Outcome::Refused(cause), None),
                Ok(decision) => match settings.admit(&decision, moment) {
                    (Ok(()), received_at) => {
                        work.push((*index, digest, Work::new(decision, received_at, settings)));
                        continue;
                    }
                    (Err(outcome), received_at) => (decision.names, outcome, received_at),
                },
            };
            let judgement = Judgement::new(outcome, received_at, settings.policy_sha256);
            records[*index] = Some(writer.write(gate::TOKEN_EVENT, digest, &names, &judgement));
        }

        let mut correlation = Correlation::load(settings, work.iter().map(|(.., work)| work));
        for (index, digest, work) in &work {
            let mut write = |event_type, names: &Names, judgement: &Judgement| {
                records[*index] = Some(writer.write(event_type, *digest, names, judgement));
            };
            match work {
                Work::Decision(admitted) => {
                    let judgement = correlation.decide(admitted, *digest);
                    write(gate::TOKEN_EVENT, &admitted.decision.names, &judgement);
                }
                Work::Canary(request) => {
                    if let Some((names, judgement)) = correlation.weigh_canary(*request) {
                        write(gate::CANARY_EVENT, &names, &judgement);
                    }
                }
            }
        }
        correlation.save();
    }

    fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
        if let Some(Record { rule, json }) = self.records[event.index()].take() {
            event.count("gate_results", rule);
            event.emit(Findings::OUTPUT, json);
        }
        Verdict::Keep
    }

    fn outputs(&self) -> Vec<String> {
        vec![Findings::OUTPUT.into()]
    }
}

sealpipe_sdk::export!(GateCorrelator);
