//! Linux's power supply class: a folder for each supply, a file for each property.

use std::{fs, path::Path};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Battery {
    pub percent: u64,
    pub on_mains: bool,
}

/// The mean charge of the batteries that power the node, if it has any.
pub(super) fn read(folder: &Path) -> Option<Battery> {
    let (mut charges, mut on_mains) = (Vec::new(), true);
    for supply in fs::read_dir(folder).ok()?.flatten() {
        let property = |name| {
            fs::read_to_string(supply.path().join(name)).unwrap_or_default().trim().to_owned()
        };
        // The scope `Device` marks the battery of a mouse or the like.
        if property("type") == "Battery" && property("scope") != "Device" {
            charges.extend(property("capacity").parse::<u8>().ok().map(u64::from));
            on_mains &= matches!(property("status").as_str(), "Charging" | "Full" | "Not charging");
        }
    }
    let percent = charges.iter().sum::<u64>().checked_div(charges.len() as u64)?;
    Some(Battery { percent, on_mains })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn supply(folder: &Path, name: &str, properties: &[(&str, &str)]) {
        fs::create_dir_all(folder.join(name)).unwrap();
        for (property, value) in properties {
            fs::write(folder.join(name).join(property), format!("{value}\n")).unwrap();
        }
    }

    #[test]
    fn only_the_nodes_own_batteries_count() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        supply(folder, "AC", &[("type", "Mains")]);
        supply(folder, "mouse", &[("type", "Battery"), ("scope", "Device"), ("capacity", "1")]);
        assert_eq!(read(folder), None);

        supply(folder, "BAT0", &[("type", "Battery"), ("capacity", "80"), ("status", "Full")]);
        assert_eq!(read(folder), Some(Battery { percent: 80, on_mains: true }));

        supply(
            folder,
            "BAT1",
            &[("type", "Battery"), ("capacity", "40"), ("status", "Discharging")],
        );
        assert_eq!(read(folder), Some(Battery { percent: 60, on_mains: false }));
    }
}
