//! Decisions stay pure, controllers get time and randomness from their seam, and no two modules import each other.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

const PURE_MODULES: [&str; 5] = ["scheduling", "limits", "disruption", "explain", "model"];
const IMPURE_NAMES: [&str; 8] = ["Client", "Api", "tokio", "futures", "async", "await", "Instant", "SystemTime"];
const IMPURE_PATHS: [&str; 9] =
    ["::now()", "Rng::new", "aws_sdk", "aws_config", "cloud::", "cluster::", "controllers::", "std::env", "std::fs"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Some(path.with_extension("rs")).into_iter().filter(|file| file.is_file()).collect(),
    }
}

/// Without its comment and its strings.
fn code(line: &str) -> String {
    line.split("//").next().unwrap_or_default().split('"').step_by(2).collect()
}

/// The wall clock, or the thread's own generator. A seeded `fastrand::Rng` is neither.
fn escapes_the_seam(line: &str) -> bool {
    let code = code(line).replace("fastrand::Rng;", "").replace("fastrand::Rng::with_seed", "");
    ["Timestamp::now", "SystemTime", "Rng::new", "Rng::default", "fastrand::"].iter().any(|path| code.contains(path))
}

fn is_impure(line: &str) -> bool {
    let code = code(line);
    let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
    escapes_the_seam(line)
        || IMPURE_PATHS.into_iter().any(|path| code.contains(path))
        || words.any(|word| IMPURE_NAMES.contains(&word))
}

fn source_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Without its tests.
fn product(file: &Path) -> String {
    let is_test = file.ends_with("tests.rs") || file.ends_with("fixtures.rs");
    let text = if is_test { String::new() } else { fs::read_to_string(file).unwrap() };
    text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().to_owned()
}

#[track_caller]
fn assert_no_line(modules: &[&str], is_wrong: fn(&str) -> bool) {
    let mut found = Vec::new();
    for module in modules {
        let files = sources(&source_root().join(module));
        assert!(!files.is_empty(), "src/{module} has no sources");
        for file in files {
            let text = product(&file);
            found.extend(
                text.lines().filter(|line| is_wrong(line)).map(|line| format!("{}: {}", file.display(), line.trim())),
            );
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn decisions_use_no_client_runtime_clock_or_cloud() {
    assert_no_line(&PURE_MODULES, is_impure);
}

#[test]
fn controllers_get_time_and_randomness_from_the_seam() {
    assert_no_line(&["controllers", "state", "convert", "world"], escapes_the_seam);
}

/// Each path of a `use` tree, as in `a::{b, c::d}`.
fn paths(tree: &str) -> Vec<Vec<String>> {
    let (mut all, mut path, mut depths) = (Vec::new(), Vec::new(), Vec::new());
    let spaced = tree.replace('{', " { ").replace('}', " } ").replace(',', " , ").replace("::", " ");
    for token in spaced.split_whitespace().chain([","]) {
        match token {
            "{" => depths.push(path.len()),
            "," | "}" => {
                all.push(path.clone());
                path.truncate(if token == "}" { depths.pop() } else { depths.last().copied() }.unwrap_or(0));
            }
            name => path.push(name.to_owned()),
        }
    }
    all
}

#[test]
fn no_two_modules_import_each_other() {
    let module = |file: &Path| -> Vec<String> {
        let path = file.strip_prefix(source_root()).unwrap().with_extension("");
        path.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect()
    };
    let files = sources(&source_root());
    let modules: BTreeSet<_> = files.iter().map(|file| module(file)).collect();
    let mut imports = BTreeSet::new();
    for file in &files {
        let (own, text) = (module(file), product(file));
        for mut path in text.split("\nuse ").skip(1).flat_map(|rest| paths(rest.split(';').next().unwrap())) {
            let ups = path.iter().take_while(|part| *part == "super").count();
            match path.first().map(String::as_str) {
                Some("crate") => drop(path.remove(0)),
                Some("super") => drop(path.splice(..ups, own[..own.len() - ups].iter().cloned())),
                _ => continue,
            }
            // An import counts between the two children of the nearest module that holds both ends.
            let fork = own.iter().zip(&path).take_while(|(a, b)| a == b).count();
            if let Some((from, to)) = own.get(..=fork).zip(path.get(..=fork).filter(|to| modules.contains(*to))) {
                imports.insert((from.join("::"), to.join("::")));
            }
        }
    }
    assert!(imports.contains(&("controllers".to_owned(), "scheduling".to_owned())));
    let mutual: Vec<_> = imports.iter().filter(|(a, b)| a < b && imports.contains(&(b.clone(), a.clone()))).collect();
    assert!(mutual.is_empty(), "{mutual:?}");
}

#[test]
fn the_scan_tells_code_from_words() {
    for line in [
        "use kube::Client;",
        "let at = Timestamp::now();",
        "    cloud::aws::Aws,",
        "async fn read() {}",
        "fastrand::f64()",
    ] {
        assert!(is_impure(line), "{line}");
    }
    for line in ["// as tokio would", "let hint = \"Client says\";", "Budgets::now(snapshot)"] {
        assert!(!is_impure(line), "{line}");
    }
}
