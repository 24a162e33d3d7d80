//! Turns a loaded system into a submission, with the files to upload.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use insitu_config::Loaded;
use insitu_model::{Problem, Selection};
use insitu_proto::{
    to_json,
    v1::{FileChunk, FileHashes, Files, Submission},
};
use insitu_state::Home;

use crate::{connect::Connection, exit::Failure};

/// Enough to plan with. A run also needs [`attach_files`].
pub fn submission(loaded: &Loaded, selection: &Selection) -> Result<Submission, Failure> {
    Ok(Submission {
        system_json: to_json(&loaded.system)?,
        selection_json: to_json(selection)?,
        ..Submission::default()
    })
}

/// Lists each file to upload with its content hash.
pub fn list_files(
    submission: &mut Submission,
    loaded: &Loaded,
    home: &Home,
) -> Result<(), Failure> {
    let store = home.files()?;
    let pack = |folder: &Path, paths: &[&Path], place: &[&str]| {
        store.pack(folder, paths).map(|files| Files { files }).map_err(|error| {
            loaded.sources.error(vec![Problem::new(place, error.to_string(), "correct `files`")])
        })
    };
    for (name, test) in &loaded.system.tests {
        let paths = test.files();
        if !paths.is_empty() {
            submission
                .test_files
                .insert(name.clone(), pack(&test.folder, &paths, &["tests", name])?);
        }
    }
    for (name, component) in &loaded.system.components {
        let paths: Vec<_> =
            component.duplicate.iter().flat_map(|copy| &copy.files).map(PathBuf::as_path).collect();
        if !paths.is_empty() {
            let place = ["components", name, "duplicate", "files"];
            submission.copy_files.insert(name.clone(), pack(&component.folder, &paths, &place)?);
        }
    }
    Ok(())
}

pub async fn attach_files(
    submission: &mut Submission,
    loaded: &Loaded,
    connection: &mut Connection,
) -> Result<(), Failure> {
    list_files(submission, loaded, &connection.home)?;
    let store = connection.home.files()?;
    let listed = submission
        .test_files
        .values()
        .chain(submission.copy_files.values())
        .flat_map(|files| &files.files);
    let hashes = Vec::from_iter(listed.map(|file| file.hash.clone()).collect::<BTreeSet<_>>());
    if hashes.is_empty() {
        return Ok(());
    }
    for hash in connection.control.missing_files(FileHashes { hashes }).await?.into_inner().hashes {
        // A read that fails ends the upload early, which the coordinator sees from the hash.
        let content = store.read(&hash).await?.filter_map(async |chunk| chunk.ok());
        let chunks = content.map(|data| FileChunk { hash: String::new(), data: data.into() });
        connection
            .control
            .upload(stream::iter([FileChunk { hash, data: Vec::new() }]).chain(chunks))
            .await?;
    }
    Ok(())
}
