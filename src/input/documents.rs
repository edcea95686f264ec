//! Cuts YAML and JSON into objects that are parsed apart, on all cores, so that no large tree is ever held.

use std::{num::NonZero, panic, sync::Arc, thread};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    InputError, Place,
    objects::{Manifest, Reader},
    yaml,
};

type Found = Result<Vec<Manifest>, InputError>;

/// Below this many pieces, threads cost more than they save.
const FEWEST_TO_SHARE: usize = 64;

/// Ten times what etcd stores.
const LARGEST_JSON_OBJECT: usize = 16 << 20;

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
        let each = |document: &Piece| {
            yaml_list(&file, *document, reader).unwrap_or_else(|| yaml_document(&file, *document, reader))
        };
        read_on_all_cores(&documents, each)
    })
}

/// Some JSON, and the kind of the list that it is an item of.
type JsonPiece<'a> = (&'a RawValue, Option<Arc<str>>);

fn json_list(text: &str) -> Option<Vec<JsonPiece<'_>>> {
    #[derive(Deserialize)]
    struct List<'a> {
        kind: String,
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }

    let list = serde_json::from_str::<List>(text).ok().filter(|list| list.kind.ends_with("List"))?;
    let kind: Arc<str> = list.kind.into();
    Some(list.items.into_iter().map(|item| (item, Some(Arc::clone(&kind)))).collect())
}

/// The objects in a stream of JSON values. `None` if the text is not one.
fn json(file: &Arc<str>, text: &str, reader: &Reader) -> Option<Found> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut pieces = Vec::new();
    // A dump is one list, which need not be scanned once more only to find its end.
    if let Some(items) = json_list(text) {
        pieces = items;
    } else {
        for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            let value = value.ok()?;
            let array = || {
                Some(
                    serde_json::from_str::<Vec<&RawValue>>(value.get())
                        .ok()?
                        .into_iter()
                        .map(|item| (item, None))
                        .collect(),
                )
            };
            pieces.extend(json_list(value.get()).or_else(array).unwrap_or_else(|| vec![(value, None)]));
        }
    }
    let place = Place { file: Arc::clone(file), line: None };
    Some(read_on_all_cores(&pieces, |(piece, list)| {
        if piece.get().len() > LARGEST_JSON_OBJECT {
            return Err(InputError::malformed(&place, "holds an object of more than 16 MiB"));
        }
        let value = serde_json::from_str(piece.get()).map_err(|error| InputError::malformed(&place, error))?;
        reader.read(value, list.as_deref(), &place)
    }))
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
    let frame = yaml::parse(&frame, 1).ok()?;
    let [frame] = frame.as_slice() else { return None };
    let kind = frame["kind"].as_str().filter(|kind| kind.ends_with("List") && frame["items"].is_null())?;
    let found = read_on_all_cores(items, |item| -> Result<Vec<Manifest>, Option<InputError>> {
        let place = Place { file: Arc::clone(file), line: Some(item.first_line) };
        let Ok(values) = yaml::parse(item.text, 1) else { return Err(None) };
        reader.read(Value::Array(values), Some(kind), &place).map_err(Some)
    });
    found.map_or_else(|error| error.map(Err), |manifests| Some(Ok(manifests)))
}

fn yaml_document(file: &Arc<str>, document: Piece, reader: &Reader) -> Found {
    let values = yaml::parse(document.text, document.first_line).map_err(|cause| InputError::malformed(file, cause))?;
    let place = Place { file: Arc::clone(file), line: Some(document.first_line) };
    reader.read(Value::Array(values), None, &place)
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

/// The objects of all pieces in order, or the first error. A core stops at its first, since errors are dear to make.
fn read_on_all_cores<T: Sync, E: Send>(
    pieces: &[T],
    read: impl Fn(&T) -> Result<Vec<Manifest>, E> + Sync,
) -> Result<Vec<Manifest>, E> {
    let read_share = |share: &[T]| -> Result<Vec<Manifest>, E> {
        let mut found = Vec::with_capacity(share.len());
        for piece in share {
            found.extend(read(piece)?);
        }
        Ok(found)
    };
    if pieces.len() < FEWEST_TO_SHARE {
        return read_share(pieces);
    }
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let read_share = &read_share;
    thread::scope(|scope| -> Result<Vec<Manifest>, E> {
        let shares = pieces.chunks(pieces.len().div_ceil(cores));
        let workers: Vec<_> = shares.map(|share| scope.spawn(move || read_share(share))).collect();
        let mut found = Vec::with_capacity(pieces.len());
        for worker in workers {
            found.extend(worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?);
        }
        Ok(found)
    })
}
