use insitu_model::Address;

/// A system file whose one test passes against any web server that answers at `address`.
pub fn starter(name: &str, address: &Address) -> String {
    // JSON strings are YAML strings.
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    format!(
        "name: {}\n\ncomponents:\n  web:\n    address: {}\n{}",
        quoted(name),
        quoted(&address.to_string()),
        include_str!("starter.yaml")
    )
}
