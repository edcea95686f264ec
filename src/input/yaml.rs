//! YAML text to JSON values, as kubectl converts it. Limits are checked event by event, before anything is built.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use libyaml_safer::{Event, EventData, Mark, Parser, ScalarStyle};
use serde_json::{Map, Number, Value};

const MOST_DEPTH: usize = 128;
/// In one document, or in one item of a list as kubectl prints it.
const MOST_VALUES: usize = 3_000_000;
/// Aliases may stand for this many bytes, and this many more for each of the text's own.
const FREE_BYTES: usize = 32 << 20;
const MOST_GROWTH: usize = 8;
/// About what a map takes with its first entry.
const MAP_BYTES: usize = 640;
const CORE_TAGS: &str = "tag:yaml.org,2002:";

/// The documents in some YAML that starts on `first_line` of its file, or what is wrong with it.
pub(super) fn parse(text: &str, first_line: usize) -> Result<Vec<Value>, String> {
    let mut parser = Parser::new();
    // The parser needs the last line to end.
    parser.set_input(std::io::Read::chain(text.as_bytes(), if text.ends_with('\n') { &b""[..] } else { b"\n" }));
    let alias_bytes_left = FREE_BYTES + text.len().saturating_mul(MOST_GROWTH);
    let mut builder =
        Builder { parser, reached: None, anchors: HashMap::new(), values: 0, bytes: 0, deepest: 0, alias_bytes_left };
    builder.documents().map_err(|(cause, mark)| {
        let Some(Mark { line, column, .. }) = mark else { return cause };
        let written = text.lines().nth(line as usize).unwrap_or_default();
        let hint = if written.trim_start_matches(' ').starts_with('\t') {
            " (YAML is indented with spaces, not tabs)"
        } else if written.contains("{{") {
            " (if this is a Helm template, pass the output of `helm template`)"
        } else {
            ""
        };
        format!("{cause} at line {} column {}{hint}", first_line + line as usize, column + 1)
    })
}

type Failure = (String, Option<Mark>);

/// A value that aliases stand for, with what it takes.
struct Anchored {
    value: Value,
    bytes: usize,
    depth: usize,
}

struct Builder<R> {
    parser: Parser<R>,
    /// The end of the last event.
    reached: Option<Mark>,
    anchors: HashMap<String, Anchored>,
    /// So far.
    values: usize,
    bytes: usize,
    /// The deepest level in the value that is being built.
    deepest: usize,
    alias_bytes_left: usize,
}

impl<R: std::io::BufRead> Builder<R> {
    fn next(&mut self) -> Result<Event, Failure> {
        // The parser panics on a comma straight after a tag, as in `[!a, b]`. It is not used again after an error.
        let parsed = catch_unwind(AssertUnwindSafe(|| self.parser.parse()))
            .map_err(|_| ("expected a value without a !tag, in the list or map".to_owned(), self.reached))?;
        parsed.inspect(|event| self.reached = Some(event.end_mark)).map_err(|error| {
            let context = error.context().map(|context| format!(" {context}")).unwrap_or_default();
            (format!("{}{context}", error.problem()), error.problem_mark())
        })
    }

    fn documents(&mut self) -> Result<Vec<Value>, Failure> {
        let mut documents = Vec::new();
        loop {
            let event = self.next()?;
            match event.data {
                EventData::StreamEnd => return Ok(documents),
                EventData::StreamStart { .. } | EventData::DocumentStart { .. } => {}
                EventData::DocumentEnd { .. } => self.anchors.clear(),
                _ => documents.push(self.value(event, 0)?),
            }
        }
    }

    /// The value that begins with this event.
    fn value(&mut self, event: Event, depth: usize) -> Result<Value, Failure> {
        let fail = |cause: String| (cause, Some(event.start_mark));
        let (bytes_before, deepest_before) = (self.bytes, std::mem::replace(&mut self.deepest, depth));
        self.values += 1;
        self.bytes += size_of::<Value>();
        if self.values > MOST_VALUES {
            return Err(fail(format!("the document has more than {MOST_VALUES} values")));
        }
        let too_deep = || fail(format!("is nested more than {MOST_DEPTH} levels deep"));
        let (value, anchor) = match event.data {
            _ if depth > MOST_DEPTH => return Err(too_deep()),
            EventData::Scalar { tag: Some(tag), .. }
            | EventData::SequenceStart { tag: Some(tag), .. }
            | EventData::MappingStart { tag: Some(tag), .. }
                if !tag.starts_with(CORE_TAGS) && tag != "!" =>
            {
                return Err(fail("expected a value without a !tag".to_owned()));
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                self.bytes += value.len();
                let is_text = tag.map_or(style != ScalarStyle::Plain, |tag| {
                    !["null", "bool", "int", "float"].iter().any(|end| tag.ends_with(end))
                });
                (
                    Some(&value).filter(|_| !is_text).and_then(|text| literal(text)).unwrap_or(Value::String(value)),
                    anchor,
                )
            }
            EventData::SequenceStart { anchor, .. } => (self.sequence(depth)?, anchor),
            EventData::MappingStart { anchor, .. } => (self.mapping(depth)?, anchor),
            EventData::Alias { anchor } => {
                let known = self.anchors.get(&anchor).ok_or_else(|| fail("unknown anchor".to_owned()))?;
                let left = self.alias_bytes_left.checked_sub(known.bytes);
                self.alias_bytes_left = left.ok_or_else(|| fail(too_far()))?;
                (self.bytes, self.deepest) = (self.bytes + known.bytes, depth + known.depth);
                (Some(&known.value).filter(|_| self.deepest <= MOST_DEPTH).ok_or_else(too_deep)?.clone(), None)
            }
            _ => return Err(fail("expected a value".to_owned())),
        };
        if let Some(anchor) = anchor {
            let bytes = self.bytes - bytes_before;
            let left = self.alias_bytes_left.checked_sub(bytes);
            self.alias_bytes_left = left.ok_or_else(|| fail(too_far()))?;
            self.anchors.insert(anchor, Anchored { value: value.clone(), bytes, depth: self.deepest - depth });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Failure> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event { data: EventData::SequenceEnd, .. } => return Ok(Value::Array(items)),
                event => items.push(self.value(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, Failure> {
        let mut fields = Map::new();
        self.bytes += MAP_BYTES;
        loop {
            let event = self.next()?;
            let fail = |cause: &str, mark: Mark| Err((cause.to_owned(), Some(mark)));
            let mark = event.start_mark;
            let key = match event.data {
                EventData::MappingEnd => return Ok(Value::Object(fields)),
                EventData::Scalar { value, anchor: None, .. } => value,
                _ => match self.value(event, depth + 1)? {
                    Value::String(key) => key,
                    Value::Array(_) | Value::Object(_) => return fail("a key must be a string", mark),
                    other => other.to_string(),
                },
            };
            self.bytes += key.len();
            // Charts repeat labels, and the last one wins. But a second object must not swallow the first.
            let has = |field: &str| fields.contains_key(field);
            if key == "kind" && has("kind") && (has("metadata") || has("items")) {
                return fail("a `---` is missing between two objects in the document", mark);
            }
            let event = self.next()?;
            match (key == "<<", self.value(event, depth + 1)?) {
                (true, Value::Array(sources)) => sources.into_iter().for_each(|source| inherit(&mut fields, source)),
                (true, source) => inherit(&mut fields, source),
                (false, value) => drop(fields.insert(key, value)),
            }
        }
    }
}

fn inherit(fields: &mut Map<String, Value>, source: Value) {
    let Value::Object(inherited) = source else { return };
    for (key, value) in inherited {
        fields.entry(key).or_insert(value);
    }
}

/// What a plain scalar means in YAML 1.2, unless that is its text.
fn literal(text: &str) -> Option<Value> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    match text {
        "" | "~" | "null" | "Null" | "NULL" => return Some(Value::Null),
        "true" | "True" | "TRUE" => return Some(true.into()),
        "false" | "False" | "FALSE" => return Some(false.into()),
        // JSON has none. As null it would pass for an absent field; as text it is refused where it matters.
        _ if matches!(digits, ".inf" | ".Inf" | ".INF") => {
            return Some((f64::INFINITY * sign as f64).to_string().into());
        }
        _ => digits.strip_prefix(|first: char| first.is_ascii_digit() || first == '.')?,
    };
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let (whole, radix) = prefixed.unwrap_or((digits, 10));
    let is_whole = whole.chars().all(|digit| digit.is_digit(radix));
    // Such as an account's id.
    if is_whole && radix == 10 && whole.len() > 1 && whole.starts_with('0') {
        return None;
    }
    let number = match i128::from_str_radix(whole, radix).ok().filter(|_| is_whole) {
        Some(whole) => Number::from_i128(sign * whole).or_else(|| Number::from_f64((sign * whole) as f64)),
        None => Number::from_f64(text.parse().ok()?),
    };
    number.map(Value::Number)
}

fn too_far() -> String {
    format!("aliases expand too far: past {} MiB and {MOST_GROWTH} times the file's size", FREE_BYTES >> 20)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Result<Vec<Value>, String> {
        super::parse(text, 1)
    }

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
    fn limits_go_by_what_the_parser_sees() {
        assert!(parse(&format!("a: {}", r#"["]","#.repeat(200_000))).unwrap_err().contains("128 levels"));
        assert!(parse(&format!("a: '{}'", "[".repeat(20_000))).is_ok());
        let nest = |inner: &str| format!("{}{inner}{}", "[".repeat(100), "]".repeat(100));
        assert!(parse(&format!("a: &a {}\nb: {}", nest("0"), nest("*a"))).unwrap_err().contains("128 levels"));
    }

    #[test]
    fn common_slips_are_named() {
        for (text, hint) in [
            ("kind: Pod\nmetadata: {}\nkind: Pod\nmetadata: {}\n", "`---` is missing"),
            ("kind: List\nitems: []\nkind: List\nitems: []\n", "`---` is missing"),
            ("metadata:\n\tname: a\n", "not tabs"),
            ("kind: Pod\nargs: [a, !b, c]\n", "without a !tag, in the list or map at line 2"),
            ("metadata:\n  name: {{ .Release.Name }}\n", "helm template"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(hint), "{error}");
        }
    }

    #[test]
    fn no_text_panics() {
        let samples = [
            "a: &x [1, 0x2, {b: ~}]\nc: *x\n<<: {d: 1.5e3}\n",
            "%YAML 1.1\n%TAG !e! tag:a%20\n---\n- |+2\n   text\n\n- >-\n  more\n...\n",
            "? a\n: !!str \"b\\u00e9\\x41\\\n c\"\n'd''e': !<tag:yaml.org,2002:int> 3 # e\n",
        ];
        crate::fuzz::survives(&samples, |text| drop(parse(text)));
    }
}
