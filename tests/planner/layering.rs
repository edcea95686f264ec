//! Decisions stay pure: the modules that make them name no client, runtime, clock, unseeded randomness or cloud.

use std::{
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

fn is_impure(line: &str) -> bool {
    let code: String = line.split("//").next().unwrap_or_default().split('"').step_by(2).collect();
    let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
    IMPURE_PATHS.into_iter().any(|path| code.contains(path)) || words.any(|word| IMPURE_NAMES.contains(&word))
}

#[test]
fn decisions_use_no_client_runtime_clock_or_cloud() {
    let mut found = Vec::new();
    for module in PURE_MODULES {
        let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
        assert!(!files.is_empty(), "src/{module} has no sources");
        for file in files {
            let text = fs::read_to_string(&file).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
            let impure = product.lines().filter(|line| is_impure(line));
            found.extend(impure.map(|line| format!("{}: {}", file.display(), line.trim())));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn the_scan_tells_code_from_words() {
    for line in ["use kube::Client;", "let at = Timestamp::now();", "    cloud::aws::Aws,", "async fn read() {}"] {
        assert!(is_impure(line), "{line}");
    }
    for line in ["// as tokio would", "let hint = \"Client says\";", "Budgets::now(snapshot)"] {
        assert!(!is_impure(line), "{line}");
    }
}
