//! Finds files and reads them as text.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::InputError;

const LARGEST_FILE: u64 = 1 << 30;

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// What errors call a path.
pub(crate) fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> InputError {
    move |cause| InputError::Unreadable { file: name(path), cause }
}

/// The paths, with each folder replaced by the manifests under it.
pub(super) fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>, InputError> {
    let mut files = Vec::new();
    for path in paths {
        if is_stdin(path) || !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        walk(path, &mut files)?;
        if files.len() == before {
            return Err(InputError::malformed(name(path), "holds no .yaml, .yml or .json file"));
        }
    }
    Ok(files)
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> Result<(), InputError> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let mut paths: Vec<_> = entries.map_err(unreadable(folder))?.iter().map(fs::DirEntry::path).collect();
    paths.sort();
    for path in paths {
        // Hidden files and folders hold other tools' settings.
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            continue;
        }
        // A link to a folder could lead in a circle.
        if path.is_dir() && !path.is_symlink() {
            walk(&path, files)?;
        } else if path.is_file() && path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json") {
            files.push(path);
        }
    }
    Ok(())
}

/// A file's text: UTF-8, or UTF-16 with a byte order mark, as PowerShell writes it.
pub(crate) fn read(path: &Path) -> Result<String, InputError> {
    let source: Box<dyn Read> =
        if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path).map_err(unreadable(path))?) };
    let mut bytes = Vec::new();
    source.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(unreadable(path))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(InputError::malformed(name(path), "is larger than 1 GiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(InputError::malformed(name(path), format!("is not {} text", encoding.name()))),
    }
}
