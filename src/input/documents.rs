//! Cuts YAML and JSON into objects that are parsed apart, on all cores, so that no large tree is ever held.

use std::{num::NonZero, panic, sync::Arc, thread};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    InputError, Place,
    objects::{Manifest, Reader},
};

type Found = Result<Vec<Manifest>, InputError>;

/// Below this many pieces, threads cost more than they save.
const FEWEST_TO_SHARE: usize = 64;
/// The parsers refuse more than 128 levels, but YAML's takes quadratic time to notice. This check comes first, and is
/// generous because it also counts brackets in strings.
const MOST_OPEN_BRACKETS: usize = 10_000;

/// Some lines of a file.
#[derive(Clone, Copy)]
struct Piece<'a> {
    text: &'a str,
    first_line: usize,
}

pub(super) fn read(file: &str, text: &str, reader: &Reader) -> Found {
    let file: Arc<str> = file.into();
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    json(&file, text, reader).unwrap_or_else(|| {
        let mut after_directive = false;
        let documents = split(Piece { text, first_line: 1 }, |line| {
            let starts = !after_directive && has_marker(line, "---");
            after_directive = line.starts_with('%');
            starts
        });
        let each =
            |document: &Piece| yaml_list(&file, *document, reader).unwrap_or_else(|| yaml(&file, *document, reader));
        join(map_on_all_cores(&documents, each))
    })
}

/// The objects in a stream of JSON values. `None` if the text is not one.
fn json(file: &Arc<str>, text: &str, reader: &Reader) -> Option<Found> {
    #[derive(Deserialize)]
    struct List<'a> {
        kind: String,
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }

    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut pieces: Vec<(&RawValue, Option<Arc<str>>)> = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.ok()?;
        match serde_json::from_str::<List>(value.get()).ok().filter(|list| list.kind.ends_with("List")) {
            Some(List { kind, items }) => {
                let kind: Arc<str> = kind.into();
                pieces.extend(items.into_iter().map(|item| (item, Some(Arc::clone(&kind)))));
            }
            None => pieces.push((value, None)),
        }
    }
    let place = Place { file: Arc::clone(file), line: None };
    Some(join(map_on_all_cores(&pieces, |(piece, list)| {
        let value = serde_json::from_str(piece.get()).map_err(|error| InputError::malformed(&place, error))?;
        reader.read(value, list.as_deref(), &place)
    })))
}

/// The objects in a list as kubectl prints it. `None` for any other document, and if the items do not parse apart,
/// as when they share an anchor.
fn yaml_list(file: &Arc<str>, document: Piece, reader: &Reader) -> Option<Found> {
    if !document.text.contains("\nitems:") {
        return None;
    }
    let parts = split(document, |line| !line.starts_with([' ', '#', '\r', '\n']));
    let start = parts.iter().position(|part| part.text.trim_end() == "items:")? + 1;
    let (head, rest) = parts.split_at_checked(start)?;
    let (items, tail) = rest.split_at_checked(rest.iter().take_while(|part| has_marker(part.text, "-")).count())?;
    let frame: String = head.iter().chain(tail).map(|part| part.text).collect();
    let frame = parse_yaml(&frame).ok()?;
    let [frame] = frame.as_slice() else { return None };
    let kind = frame["kind"].as_str().filter(|kind| kind.ends_with("List") && frame["items"].is_null())?;
    let found = map_on_all_cores(items, |item| {
        let place = Place { file: Arc::clone(file), line: Some(item.first_line) };
        Some(reader.read(Value::Array(parse_yaml(item.text).ok()?), Some(kind), &place))
    });
    found.into_iter().collect::<Option<Vec<_>>>().map(join)
}

fn yaml(file: &Arc<str>, document: Piece, reader: &Reader) -> Found {
    // The parser counts lines from the start of what it is given, so the error is made again at the right distance.
    let values = parse_yaml(document.text)
        .or_else(|_| parse_yaml(&("\n".repeat(document.first_line - 1) + document.text)))
        .map_err(|cause| InputError::malformed(file, cause))?;
    let place = Place { file: Arc::clone(file), line: Some(document.first_line) };
    reader.read(Value::Array(values), None, &place)
}

/// The documents in some YAML, or what is wrong with it.
fn parse_yaml(text: &str) -> Result<Vec<Value>, String> {
    if is_too_deep(text) {
        return Err("is nested more than 128 levels deep".to_owned());
    }
    let documents = serde_yaml::Deserializer::from_str(text).map(Value::deserialize);
    let mut documents = documents.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    if text.contains("<<") {
        documents.iter_mut().for_each(apply_merge_keys);
    }
    Ok(documents)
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

fn apply_merge_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(apply_merge_keys),
        Value::Object(fields) => {
            fields.values_mut().for_each(apply_merge_keys);
            let sources = match fields.remove("<<") {
                Some(Value::Array(sources)) => sources,
                source => source.into_iter().collect(),
            };
            for source in sources {
                let Value::Object(inherited) = source else { continue };
                for (key, value) in inherited {
                    fields.entry(key).or_insert(value);
                }
            }
        }
        _ => {}
    }
}

/// Whether a line starts with this marker as a word of its own.
fn has_marker(line: &str, marker: &str) -> bool {
    line.strip_prefix(marker).is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n']))
}

/// Cuts a piece before each line that `starts` another.
fn split<'a>(whole: Piece<'a>, mut starts: impl FnMut(&str) -> bool) -> Vec<Piece<'a>> {
    let mut pieces = Vec::new();
    let (mut rest, mut length) = (whole, 0);
    for (index, line) in whole.text.split_inclusive('\n').enumerate() {
        if starts(line) && length > 0 {
            let (text, after) = rest.text.split_at(length);
            pieces.push(Piece { text, ..rest });
            (rest, length) = (Piece { text: after, first_line: whole.first_line + index }, 0);
        }
        length += line.len();
    }
    pieces.push(rest);
    pieces
}

/// All objects in order, or the first error.
fn join(parts: Vec<Found>) -> Found {
    let mut all = Vec::with_capacity(parts.len());
    for part in parts {
        all.extend(part?);
    }
    Ok(all)
}

fn map_on_all_cores<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() < FEWEST_TO_SHARE {
        return items.iter().map(work).collect();
    }
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let work = &work;
    thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(cores));
        let workers: Vec<_> =
            shares.map(|share| scope.spawn(move || share.iter().map(work).collect::<Vec<R>>())).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect()
    })
}
