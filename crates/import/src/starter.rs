use insitu_config::yaml::scalar;
use insitu_model::Address;

/// A system file whose one test passes against any web server that answers at `address`.
pub fn starter(name: &str, address: &Address) -> String {
    format!(
        "name: {}\n\ncomponents:\n  web:\n    address: {}\n{}",
        scalar(name),
        scalar(&address.to_string()),
        include_str!("starter.yaml")
    )
}
