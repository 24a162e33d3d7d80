//! Compiles the `.proto` files in Rust, so that building needs no `protoc`.

use protox::prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = std::fs::read_dir("proto")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    let descriptors = protox::compile(files, ["proto"])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .extern_path(".insitu.v1.File", "::insitu_model::TestFile")
        .extern_path(".insitu.gate.v1.TrafficCounts", "::insitu_model::TrafficCounts")
        .type_attribute(".insitu.v1.FromAgent.message", "#[allow(clippy::large_enum_variant)]")
        .compile_fds(descriptors)?;
    Ok(())
}
