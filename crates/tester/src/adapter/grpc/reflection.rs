//! Asks a server for the files that define a service or a message.

use std::collections::HashMap;

use http::HeaderMap;
use prost::Message;
use prost_reflect::{DescriptorPool, prost_types::FileDescriptorProto};
use tonic::Code;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, ServerReflectionResponse, server_reflection_request::MessageRequest,
    server_reflection_response::MessageResponse,
};

use super::{channel::Channel, editions};
use crate::error::StepError;

/// Both have the same messages. Many servers have only the older one.
const METHODS: [&str; 2] = [
    "grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];
const MAX_FILES: usize = 1000;

pub struct Reflection<'a> {
    pub channel: Channel,
    pub metadata: &'a HeaderMap,
}

fn unusable(cause: impl std::fmt::Display) -> StepError {
    StepError::error(format!(
        "cannot use the server's reflection: {cause}; list its .proto files under `proto`"
    ))
}

impl Reflection<'_> {
    /// Adds the symbol's file and its imports. False if the server does not know the symbol.
    pub async fn learn(&self, symbol: &str, pool: &mut DescriptorPool) -> Result<bool, StepError> {
        let Some(first) = self.ask(MessageRequest::FileContainingSymbol(symbol.into())).await?
        else {
            return Ok(false);
        };
        let named = |file: FileDescriptorProto| (file.name().to_owned(), file);
        let mut files: HashMap<_, _> = first.into_iter().map(named).collect();
        let mut lacking = Vec::<String>::new();
        for _ in 0..MAX_FILES {
            let mut imports = files.values().flat_map(|file| &file.dependency);
            let is_known =
                |name: &str| files.contains_key(name) || pool.get_file_by_name(name).is_some();
            let Some(import) = imports.find(|name| !is_known(name)).cloned() else {
                files.retain(|name, _| pool.get_file_by_name(name).is_none());
                return match pool.add_file_descriptor_protos(files.into_values()) {
                    Ok(()) => Ok(true),
                    Err(error) if lacking.is_empty() => Err(unusable(error)),
                    Err(error) => {
                        Err(unusable(format!("it lacks {} ({error})", lacking.join(", "))))
                    }
                };
            };
            let found = self.ask(MessageRequest::FileByFilename(import.clone())).await?;
            files.extend(found.into_iter().flatten().map(named));
            // Most imports that servers lack define only options, so an empty file does as well.
            files.entry(import).or_insert_with_key(|name| {
                lacking.push(name.clone());
                FileDescriptorProto { name: Some(name.clone()), ..Default::default() }
            });
        }
        Err(unusable("it names more than 1,000 files"))
    }

    async fn ask(
        &self,
        question: MessageRequest,
    ) -> Result<Option<Vec<FileDescriptorProto>>, StepError> {
        let request =
            ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        for method in METHODS {
            let (metadata, request) = (self.metadata.clone(), vec![request.encode_to_vec()]);
            let answer = self.channel.call(method, metadata, request, Some(1)).await?;
            let response = answer.messages.first().cloned().map(ServerReflectionResponse::decode);
            let said = || format!("{:?} ({})", answer.code, answer.explanation);
            return match (response.and_then(|it| it.ok()?.message_response), answer.code) {
                (Some(MessageResponse::FileDescriptorResponse(found)), _) => {
                    let files = found.file_descriptor_proto.iter().map(|it| editions::decode(it));
                    files.collect::<Result<_, _>>().map(Some).map_err(unusable)
                }
                (Some(MessageResponse::ErrorResponse(_)), _) | (_, Code::NotFound) => Ok(None),
                (_, Code::Unimplemented) => continue,
                (_, Code::Unavailable) => {
                    Err(StepError::fail(format!("the server said {}", said())))
                }
                _ => Err(unusable(format!("it said {}", said()))),
            };
        }
        Err(StepError::error("the server has no reflection; list its .proto files under `proto`"))
    }
}
