//! Learns a service's messages: from `.proto` files, or from the server by reflection.

use std::{collections::HashMap, path::PathBuf};

use http::HeaderMap;
use prost::Message;
use prost_reflect::{DescriptorPool, prost_types::FileDescriptorProto};
use tonic::Code;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, ServerReflectionResponse, server_reflection_request::MessageRequest,
    server_reflection_response::MessageResponse,
};
use walkdir::WalkDir;

use super::channel::Channel;
use crate::{context::Context, error::StepError};

/// Both have the same messages. Many servers have only the older one.
const REFLECTION: [&str; 2] = [
    "grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];
const MAX_FILES: usize = 1000;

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
        let roots = listed.iter().filter_map(root).chain([own_folder]);
        let mut compiler = protox::Compiler::new(roots).map_err(unreadable)?;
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

pub async fn reflect(
    service: &str,
    channel: &Channel,
    metadata: &HeaderMap,
) -> Result<DescriptorPool, StepError> {
    let garbled = |error: &dyn std::fmt::Display| {
        StepError::fail(format!("the server's reflection is unusable: {error}"))
    };
    let mut files = HashMap::new();
    let mut question = MessageRequest::FileContainingSymbol(service.into());
    for _ in 0..MAX_FILES {
        let known = files.len();
        for encoded in ask(question, channel, metadata).await? {
            let file =
                FileDescriptorProto::decode(encoded.as_slice()).map_err(|error| garbled(&error))?;
            files.insert(file.name().to_owned(), file);
        }
        let mut imports = files.values().flat_map(|file| &file.dependency);
        match imports.find(|name| !files.contains_key(*name)) {
            Some(missing) if files.len() == known => {
                return Err(garbled(&format_args!("it lacks {missing}")));
            }
            Some(missing) => question = MessageRequest::FileByFilename(missing.clone()),
            None => {
                let mut pool = DescriptorPool::new();
                pool.add_file_descriptor_protos(files.into_values())
                    .map_err(|error| garbled(&error))?;
                return Ok(pool);
            }
        }
    }
    Err(garbled(&"it names more than 1,000 files"))
}

async fn ask(
    question: MessageRequest,
    channel: &Channel,
    metadata: &HeaderMap,
) -> Result<Vec<Vec<u8>>, StepError> {
    let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
    for method in REFLECTION {
        let answer =
            channel.call(method, metadata.clone(), request.encode_to_vec(), Some(1)).await?;
        let response = answer
            .messages
            .into_iter()
            .find_map(|bytes| ServerReflectionResponse::decode(bytes).ok());
        let why = match response.and_then(|response| response.message_response) {
            Some(MessageResponse::FileDescriptorResponse(found)) => {
                return Ok(found.file_descriptor_proto);
            }
            Some(MessageResponse::ErrorResponse(error)) => error.error_message,
            _ if answer.code == Code::Unimplemented => continue,
            _ => format!("{:?} ({})", answer.code, answer.explanation),
        };
        return Err(StepError::fail(format!("the server does not describe this service: {why}")));
    }
    Err(StepError::error("the server has no reflection; list its .proto files under `proto`"))
}
