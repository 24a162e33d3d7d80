//! Learns a service's messages from `.proto` files.

use std::path::PathBuf;

use prost_reflect::DescriptorPool;
use protox::file::{ChainFileResolver, GoogleFileResolver};
use walkdir::WalkDir;

use super::editions::Folder;
use crate::{context::Context, error::StepError};

pub fn health() -> Result<DescriptorPool, StepError> {
    DescriptorPool::decode(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .map_err(|error| StepError::error(error.to_string()))
}

/// Imports start from each listed folder, from the folder of each listed file, and from the test's.
pub async fn compile(listed: &[PathBuf], context: &Context) -> Result<DescriptorPool, StepError> {
    let listed: Vec<PathBuf> = listed.iter().map(|path| context.file(path)).collect();
    let own_folder = context.file("");
    let compile = move || {
        let root = |path: &PathBuf| {
            if path.is_dir() { Some(path.clone()) } else { path.parent().map(Into::into) }
        };
        let mut folders = ChainFileResolver::new();
        listed.iter().filter_map(root).chain([own_folder]).for_each(|it| folders.add(Folder(it)));
        folders.add(GoogleFileResolver::new());
        let mut compiler = protox::Compiler::with_file_resolver(folders);
        for found in listed.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name()) {
            let found = found.map_err(unreadable)?;
            if found.path().extension().is_some_and(|extension| extension == "proto") {
                // Only this form of the error has the file and line.
                compiler
                    .open_file(found.path())
                    .map_err(|error| unreadable(format!("{error:?}")))?;
            }
        }
        Ok(compiler.descriptor_pool())
    };
    insitu_process::unblock(compile).await
}

fn unreadable(cause: impl std::fmt::Display) -> StepError {
    StepError::error(format!("cannot read the .proto files: {cause}"))
}
