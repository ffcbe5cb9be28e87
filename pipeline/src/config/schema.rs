//! The JSON Schema of a whole config, put together from those of its parts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use sealpipe_buffer::BufferConfig;
use sealpipe_core::Component;
use sealpipe_host::StoreTable;
use sealpipe_policy::Manifest;
use sealpipe_reference::{describe, describe_with, for_editors, hoist_definitions, merge};
use serde_json::{Map, Value, json};

use super::Settings;
use crate::modules::{FROM_FILE, KeySettings};
use crate::plan::Acknowledgements;
use crate::{audit, probe};

// The keys that the pipeline takes out of a component's table, one at a time, as it needs them.

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct EverySource {
    /// The kind of source.
    r#type: String,
    acknowledgements: Option<Acknowledgements>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct EveryTransform {
    /// A built-in module's name, or `"wasm"`.
    r#type: String,
    /// The [outputs](configuration.md#outputs-and-inputs) that it reads.
    inputs: Vec<String>,
    /// With `"wasm"`: a [signed](signing.md) module, as a file or an `oci://` reference.
    module: Option<String>,
    /// If given, the most that the module may ask for.
    capabilities: Option<Vec<String>>,
    /// HMAC keys that the module may use and cannot read, by name. Default: made under `data_dir/keys`.
    keys: Option<BTreeMap<String, KeySettings>>,
    /// The [stores](stores.md) that the module may read objects from, by name.
    stores: Option<BTreeMap<String, StoreTable>>,
    /// An Ed25519 private key in PEM, for signing receipts and nothing else. Name one to share it
    /// between replicas. Default: `data_dir/keys/MODULE.receipts.key`, made on first run.
    receipt_key: Option<PathBuf>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct EverySink {
    /// The kind of sink. `"blackhole"` discards events on purpose.
    r#type: String,
    /// The [outputs](configuration.md#outputs-and-inputs) that it reads.
    inputs: Vec<String>,
    /// `true` lets events reach it without a redacting module. Default: `false`.
    allow_unredacted: Option<bool>,
    /// Where events [wait](buffers.md) for the sink.
    buffer: Option<BufferConfig>,
    /// Adds a field that names [the modules that handled each event](audit.md#which-module-handled-an-event).
    provenance_key: Option<String>,
    acknowledgements: Option<Acknowledgements>,
}

/// The schemas that the manual's tables are made from: `config`, `every.sink` and the like, and each
/// component's own options, as `sinks.http`.
pub fn options_by_section() -> BTreeMap<String, Value> {
    let any_module = describe::<EveryTransform>();
    let modules = sealpipe_modules::names()
        .map(|name| (format!("transforms.{name}"), module_options(name, &any_module)));
    let mut all: BTreeMap<_, _> = modules.collect();
    all.extend(options_of("sources", sealpipe_sources::SOURCES));
    all.extend(options_of("sinks", sealpipe_sinks::SINKS));
    all.extend(options_of("sinks", sealpipe_sinks::TRUSTING_SINKS));
    all.extend([
        (format!("sources.{}", audit::SOURCE_TYPE), describe::<audit::NoOptions>()),
        (format!("sources.{}", probe::SOURCE_TYPE), describe::<probe::Options>()),
        ("config".into(), describe::<Settings>()),
        ("every.source".into(), describe::<EverySource>()),
        ("every.transform".into(), any_module),
        ("every.sink".into(), describe::<EverySink>()),
    ]);
    let config = all.get_mut("config").expect("it was just added");
    for section in ["sources", "transforms", "sinks"] {
        config["properties"][section]["additionalProperties"] = json!({"type": "object"});
    }
    all
}

fn options_of<T: ?Sized>(
    section: &str,
    components: &[Component<T>],
) -> impl Iterator<Item = (String, Value)> {
    components.iter().map(move |Component { name, schema, .. }| {
        (format!("{section}.{name}"), describe_with(*schema))
    })
}

/// A module's own options, and those of the grants that its manifest asks for.
fn module_options(name: &str, any_module: &Value) -> Value {
    let wasm = sealpipe_modules::get(name).expect("it is built in");
    let manifest = Manifest::of(wasm).expect("a built-in module has a manifest");
    let own = sealpipe_modules::schema(name).expect("it is built in");
    let mut options: Value = serde_json::from_str(own).expect("a test wrote it");
    options["description"] = manifest.description.into();
    for (capability, option) in [("fetch", "stores"), ("receipts", "receipt_key")] {
        if manifest.capabilities.iter().any(|asked| asked == capability) {
            options["properties"][option] = any_module["properties"][option].clone();
        }
    }
    for key in &manifest.keys {
        let keys = &mut options["properties"]["keys"];
        keys["description"] = "The module's HMAC keys.".into();
        keys["type"] = "object".into();
        keys["additionalProperties"] = false.into();
        keys["properties"][key] = describe::<KeySettings>();
    }
    options
}

pub fn config_schema() -> Value {
    let mut definitions = Map::new();
    let mut parts: BTreeMap<_, _> = options_by_section()
        .into_iter()
        .map(|(key, part)| (key.clone(), hoist_definitions(&key, part, &mut definitions)))
        .collect();
    let mut from_file = parts["every.transform"].clone();
    from_file["description"] = "A signed module. All other keys are the module's own.".into();
    from_file["required"] = json!(["module"]);
    parts.insert(format!("transforms.{FROM_FILE}"), from_file);

    let mut config = parts["config"].clone();
    for (section, kind) in [("sources", "source"), ("transforms", "transform"), ("sinks", "sink")] {
        let mut shared = parts[&format!("every.{kind}")].clone();
        if let Some(keys) = shared["properties"].as_object_mut().filter(|_| kind == "transform") {
            // A module has the others only if its manifest asks for them.
            keys.retain(|key, _| ["type", "inputs", "capabilities"].contains(&key.as_str()));
        }
        let (mut names, mut choices, mut checks) = (Vec::new(), Vec::new(), Vec::new());
        for (key, options) in &parts {
            let Some((_, name)) = key.split_once('.').filter(|(of, _)| *of == section) else {
                continue;
            };
            let mut table = options.clone();
            merge(&mut table, &shared);
            table["properties"]["type"] = json!({"const": name});
            if let Some(description) = options.get("description") {
                table["properties"]["type"]["description"] = description.clone();
            }
            definitions.insert(key.clone(), table);
            let choice = json!({"$ref": format!("#/definitions/{key}")});
            let is_chosen = json!({"properties": {"type": {"const": name}}, "required": ["type"]});
            checks.push(json!({"if": is_chosen, "then": choice}));
            choices.push(choice);
            names.push(name);
        }
        // Not every editor completes from `if`, and none can say why `anyOf` failed. So it never does.
        choices.push(json!({}));
        config["properties"][section]["additionalProperties"] = json!({
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"enum": names}},
            "allOf": checks,
            "anyOf": choices,
        });
    }
    config["title"] = "A sealpipe config".into();
    config["required"] = json!(["sources", "sinks"]);
    config["definitions"] = definitions.into();
    for_editors(config)
}
