//! YAML text to JSON values, as kubectl converts it.

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

/// The parsers refuse more than 128 levels, but YAML's takes quadratic time to notice. This check comes first, and is
/// generous because it also counts brackets in strings.
const MOST_OPEN_BRACKETS: usize = 10_000;
/// With its aliases expanded, a text may take this many bytes, and this many more for each of its own.
const FREE_BYTES: usize = 32 << 20;
const MOST_GROWTH: usize = 64;

/// The documents in some YAML, or what is wrong with it.
pub(super) fn parse(text: &str) -> Result<Vec<Value>, String> {
    if is_too_deep(text) {
        return Err("is nested more than 128 levels deep".to_owned());
    }
    let bytes_left = Cell::new(FREE_BYTES + text.len().saturating_mul(MOST_GROWTH));
    let builder = Builder { bytes_left: &bytes_left };
    let documents = serde_yaml::Deserializer::from_str(text).map(|document| builder.deserialize(document));
    documents.collect::<Result<Vec<_>, _>>().map_err(|error| with_hint(&error, text))
}

fn with_hint(error: &serde_yaml::Error, text: &str) -> String {
    let line = error.location().and_then(|at| text.lines().nth(at.line().saturating_sub(1))).unwrap_or_default();
    let hint = if line.trim_start_matches(' ').starts_with('\t') {
        " (YAML is indented with spaces, not tabs)"
    } else if line.contains("{{") {
        " (if this is a Helm template, pass the output of `helm template`)"
    } else {
        ""
    };
    format!("{error}{hint}")
}

fn is_too_deep(text: &str) -> bool {
    let mut open = 0usize;
    text.len() > MOST_OPEN_BRACKETS
        && text.bytes().any(|byte| {
            match byte {
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
            open > MOST_OPEN_BRACKETS
        })
}

/// Builds a value of bounded size, with its merge keys applied.
#[derive(Clone, Copy)]
struct Builder<'a> {
    bytes_left: &'a Cell<usize>,
}

impl Builder<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.bytes_left.get().checked_sub(bytes).ok_or_else(|| E::custom("aliases expand too far"))?;
        self.bytes_left.set(left);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend::<D::Error>(size_of::<Value>())?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value without a !tag")
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        Ok(Value::from(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        Ok(Value::from(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        Ok(Value::from(value))
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Value, E> {
        Ok(Value::from(value as f64))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        Ok(Value::from(value as f64))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        // JSON has no `.inf`. As null it would pass for an absent field; as text it is refused where it matters.
        Ok(Number::from_f64(value).map_or_else(|| Value::String(value.to_string()), Value::Number))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.spend::<E>(value.len())?;
        Ok(Value::from(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            self.spend::<A::Error>(key.len())?;
            // Charts repeat labels, and the last one wins. But a second object must not swallow the first.
            let has = |field: &str| fields.contains_key(field);
            if key == "kind" && has("kind") && (has("metadata") || has("items")) {
                return Err(de::Error::custom("a `---` is missing between two objects in the document"));
            }
            match (key == "<<", access.next_value_seed(self)?) {
                (true, Value::Array(sources)) => sources.into_iter().for_each(|source| inherit(&mut fields, source)),
                (true, source) => inherit(&mut fields, source),
                (false, value) => {
                    fields.insert(key, value);
                }
            }
        }
        Ok(Value::Object(fields))
    }
}

fn inherit(fields: &mut Map<String, Value>, source: Value) {
    let Value::Object(inherited) = source else { return };
    for (key, value) in inherited {
        fields.entry(key).or_insert(value);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_maps_own_keys_win_over_merged_ones() {
        let documents = parse("{a: 1, <<: [{a: 2, b: 2, c: 2}, {b: 3}], c: 1}").unwrap();
        assert_eq!(documents, [json!({ "a": 1, "b": 2, "c": 1 })]);
    }

    #[test]
    fn numbers_beyond_json_do_not_vanish() {
        assert_eq!(parse("[.inf, 100000000000000000000]").unwrap(), [json!(["inf", 1e20])]);
    }

    #[test]
    fn aliases_cannot_fill_the_memory() {
        let text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1_000));
        assert!(parse(&text).unwrap_err().contains("aliases expand too far"));
    }

    #[test]
    fn common_slips_are_named() {
        for (text, hint) in [
            ("kind: Pod\nmetadata: {}\nkind: Pod\nmetadata: {}\n", "`---` is missing"),
            ("kind: List\nitems: []\nkind: List\nitems: []\n", "`---` is missing"),
            ("metadata:\n\tname: a\n", "not tabs"),
            ("metadata:\n  name: {{ .Release.Name }}\n", "helm template"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(hint), "{error}");
        }
    }
}
