//! The modules import each other one way, in the order in which `lib.rs` lists them.

#[test]
fn no_module_imports_a_later_one_and_no_verdict_depends_on_the_console() {
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let order: Vec<_> =
        lib.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let layer = |name: &str| order.iter().position(|module| *module == name);
    let mut imports = 0;
    for file in walkdir::WalkDir::new(&source).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(&source).unwrap().with_extension("");
        let own = layer(path.iter().next().unwrap_or_default().to_str().unwrap());
        if own.is_none() || file.file_type().is_dir() || path.ends_with("tests") {
            continue;
        }
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert!(
            own >= layer("history") || !text.contains("insitu_console"),
            "{path:?} uses the console"
        );
        for statement in text.split("use crate::").skip(1).filter_map(|rest| rest.split(';').next())
        {
            for word in statement.split(|c: char| !c.is_alphanumeric() && c != '_') {
                assert!(layer(word) <= own, "{path:?} imports {word}");
                imports += usize::from(layer(word).is_some());
            }
        }
    }
    assert!(imports > order.len());
}
