use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// An option that is a string or a list of them. Its error quotes no value, which may be a token.
#[derive(Clone, Default, JsonSchema)]
#[schemars(with = "Value", description = "", extend("type" = ["string", "array"], "items" = {"type": "string"}))]
pub struct OneOrMore(pub Vec<String>);

impl<'de> Deserialize<'de> for OneOrMore {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = match Value::deserialize(deserializer)? {
            Value::String(one) => Ok(vec![one]),
            other => serde_json::from_value(other),
        };
        let refusal = |_| de::Error::custom("not text, expected a string or a list of strings");
        list.map(Self).map_err(refusal)
    }
}
