//! The crates import each other as `docs/architecture.md` says.

use std::{fs, path::Path};

#[test]
fn a_crate_imports_only_those_that_are_listed_after_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let layout = page.split("\n## ").find(|section| section.starts_with("Layout")).unwrap();
    let first_cells = layout.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let listed: Vec<_> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let position = |name| listed.iter().position(|listed| listed.trim_end_matches('/') == name);
    let manifests = listed.iter().map(|&name| {
        let folder = match name {
            "src/" => root.into(),
            _ if name.ends_with('/') => root.join(name),
            _ => root.join("crates").join(name),
        };
        fs::read_to_string(folder.join("Cargo.toml")).unwrap()
    });
    let manifests: Vec<_> = manifests.collect();
    let mut imports = 0;
    for (own, manifest) in manifests.iter().enumerate() {
        let section = manifest.split("\n[").find(|section| section.starts_with("dependencies]"));
        for line in section.unwrap().lines().filter_map(|line| line.strip_prefix("insitu-")) {
            let import = line.split(['.', ' ']).next().unwrap();
            assert!(position(import) > Some(own), "{} imports {import}", listed[own]);
            imports += 1;
        }
    }
    assert!(imports > listed.len());
}
