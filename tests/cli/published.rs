//! The CRDs and examples in the repository agree with the binary.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::desk::{Desk, finish};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(repository().join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{folder} is empty");
    paths
}

#[test]
fn the_published_crds_are_those_of_the_types() {
    let printed = Desk::new().run("crds").text();
    for folder in ["crds", "charts/headroom/files/crds"] {
        let published: String = files_in(folder).iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        assert!(published == printed, "{folder} differs from what `headroom crds` prints");
    }
}

#[test]
fn every_example_plans() {
    for path in files_in("examples") {
        // A policy has no pool of its own.
        let beside = path.ends_with("production.yaml").then(|| repository().join("examples/eks.yaml"));
        let plan = finish(Desk::new().command("plan -o json").arg(&path).args(beside)).json();
        assert_ne!(plan["nodePools"], json!([]), "{}", path.display());
        assert_eq!(plan["warnings"], json!([]), "{}", path.display());
    }
}
