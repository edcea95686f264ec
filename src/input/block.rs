//! Reads the plain block style that kubectl prints, several times faster than a full YAML parser can.
//!
//! It knows one `key: value` or `- item` to a line and nothing else. Whatever it is not sure of, it leaves alone.

use serde_json::{Map, Value};

const DEEPEST: usize = 64;
/// YAML allows 1,024.
const LONGEST_KEY: usize = 1_000;

/// The one document in `text`. `None` says nothing about whether the text is valid.
pub(super) fn parse(text: &str) -> Option<Value> {
    let mut lines = Vec::with_capacity(text.len() / 16);
    for line in text.trim_end_matches(['\r', '\n']).lines() {
        if !line.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return None;
        }
        let indent = line.bytes().take_while(|byte| *byte == b' ').count();
        lines.push((indent, &line[indent..]));
    }
    let next = usize::from(lines.first() == Some(&(0, "---")));
    let mut parser = Parser { lines, next };
    let document = parser.collection(0)?;
    // A line that continues a value, or is wrongly indented, belongs to no collection and so is left over.
    (parser.next == parser.lines.len()).then_some(document)
}

struct Parser<'a> {
    /// Each line's indentation, and the rest of it.
    lines: Vec<(usize, &'a str)>,
    next: usize,
}

impl<'a> Parser<'a> {
    fn line_at(&self, indent: usize) -> Option<&'a str> {
        self.lines.get(self.next).filter(|line| line.0 == indent).map(|line| line.1)
    }

    fn collection(&mut self, depth: usize) -> Option<Value> {
        let (indent, line) = *self.lines.get(self.next).filter(|_| depth < DEEPEST)?;
        if line.starts_with("- ") { self.sequence(indent, depth) } else { self.mapping(indent, depth) }
    }

    fn sequence(&mut self, indent: usize, depth: usize) -> Option<Value> {
        let mut items = Vec::new();
        while let Some(item) = self.line_at(indent).and_then(|line| line.strip_prefix("- ")) {
            if entry(item).is_some() {
                self.lines[self.next] = (indent + 2, item);
                items.push(self.collection(depth + 1)?);
            } else {
                self.next += 1;
                items.push(scalar(item)?);
            }
        }
        Some(Value::Array(items))
    }

    fn mapping(&mut self, indent: usize, depth: usize) -> Option<Value> {
        let mut fields = Map::new();
        while let Some(line) = self.line_at(indent) {
            let (key, written) = entry(line)?;
            self.next += 1;
            let value = match self.lines.get(self.next).copied() {
                _ if !written.is_empty() => scalar(written)?,
                Some((inner, below)) if inner > indent || (inner == indent && below.starts_with("- ")) => {
                    self.collection(depth + 1)?
                }
                _ => Value::Null,
            };
            if fields.insert(key.to_owned(), value).is_some() {
                return None;
            }
        }
        Some(Value::Object(fields))
    }
}

/// The key on a line, and what follows it.
fn entry(line: &str) -> Option<(&str, &str)> {
    let in_key = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'/' | b'-');
    let (key, rest) = line.split_at(line.bytes().position(|byte| !in_key(byte))?);
    let written = if rest == ":" { "" } else { rest.strip_prefix(": ")? };
    (key.len() <= LONGEST_KEY && key.as_bytes().first()?.is_ascii_alphanumeric()).then_some((key, written))
}

fn scalar(text: &str) -> Option<Value> {
    match text.as_bytes() {
        b"{}" => Some(Value::Object(Map::new())),
        b"[]" => Some(Value::Array(Vec::new())),
        b"null" | b"Null" | b"NULL" => Some(Value::Null),
        b"true" | b"True" | b"TRUE" => Some(Value::Bool(true)),
        b"false" | b"False" | b"FALSE" => Some(Value::Bool(false)),
        [quote @ (b'"' | b'\''), inner @ .., end] if end == quote => {
            let escapes = inner.contains(quote) || inner.contains(&b'\\');
            (!escapes).then(|| Value::from(&text[1..text.len() - 1]))
        }
        [b'0'] => Some(Value::from(0u64)),
        [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => text.parse::<u64>().ok().map(Value::from),
        [b'0', b'x' | b'o' | b'b', ..] => None,
        [b'0'..=b'9', ..] if text.parse::<f64>().is_err() => unquoted(text),
        [b'a'..=b'z' | b'A'..=b'Z' | b'/', ..] | [b'-', b'-' | b'a'..=b'z', ..] => unquoted(text),
        _ => None,
    }
}

fn unquoted(text: &str) -> Option<Value> {
    let has_syntax = text.as_bytes().windows(2).any(|pair| matches!(pair, [b':', b' '] | [b' ', b'#']));
    (!has_syntax && !text.ends_with([':', ' '])).then(|| Value::from(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::yaml;

    #[test]
    fn reads_what_kubectl_prints() {
        let text = "---\nkind: Pod\nmetadata:\n  labels:\n    a.io/b: \"7\"\n  uid: 5d8f-77\nspec:\n  containers:\n  \
                    - args:\n    - --port=80\n    image: a/b:1\n    resources: {}\n  - name: b\n  priority: 0\nstatus:\n";
        assert_eq!(parse(text), Some(yaml(text)));
        assert_eq!(parse(&text.replace('\n', "\r\n")), Some(yaml(text)));
    }

    #[test]
    fn never_disagrees_with_the_full_parser() {
        let starts = ["", "", "", "  ", "  ", " ", "    ", "- ", "  - ", "- - ", "-"];
        let keys = ["a:", "b:", "a: ", "b: ", "c: ", "d: ", "7: ", "null: ", "e : ", ""];
        let values: Vec<_> =
            "||||x|x y|x |x: y|x:|x:y|x #y|x#y|0|7|007|-7|1.5|1e3|0x1f|1_0|10m|1.2.3|inf|-inf|--x|---|\
                              True|no|~|{}|[]|[x]|'x'|'x''y'|\"x\"|\"\\n\"|\"|&x y|*x|>|99999999999999999999"
                .split('|')
                .collect();
        let mut random = fastrand::Rng::with_seed(1);
        let mut read = 0;
        for _ in 0..50_000 {
            let mut text = String::new();
            for _ in 0..random.usize(1..5) {
                for choices in [&starts[..], &keys[..], &values[..]] {
                    text.push_str(choices[random.usize(..choices.len())]);
                }
                text.push('\n');
            }
            if let Some(value) = parse(&text) {
                assert_eq!(serde_yaml::from_str::<Value>(&text).ok(), Some(value), "{text}");
                read += 1;
            }
        }
        assert!(read > 1_000, "{read}");
    }
}
