//! One gRPC call, on bytes that others encode and decode.

use std::error::Error;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderValue, Uri, uri::PathAndQuery};
use hyper::client::conn::http2::SendRequest;
use tonic::{
    Code, Extensions, Request, Status,
    body::Body,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    metadata::MetadataMap,
};

use crate::{
    adapter::{Call, connect::connect_http2, headers::from_component},
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

const MAX_MESSAGES: usize = 100_000;

#[derive(Clone)]
pub struct Channel {
    sender: SendRequest<Body>,
    origin: Uri,
}

/// All that the server sent.
pub struct Answer {
    pub code: Code,
    pub explanation: String,
    /// A `google.rpc.Status`, if the error has one.
    pub details: Bytes,
    /// Headers and trailers.
    pub metadata: HeaderMap,
    pub messages: Vec<Bytes>,
}

impl Channel {
    pub async fn open(call: &Call<'_>) -> Result<Self, StepError> {
        let target = call.target()?;
        let origin =
            format!("{}{}", target.origin().to_string().trim_end_matches('/'), target.base_path());
        let origin = origin
            .parse()
            .map_err(|error| StepError::error(format!("cannot call {origin}: {error}")))?;
        Ok(Self { sender: connect_http2(call).await?, origin })
    }

    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Sends all `messages`, and meanwhile reads until the server ends the call, or has sent `enough` messages.
    pub async fn call(
        &self,
        method: &str,
        metadata: HeaderMap,
        messages: Vec<Vec<u8>>,
        enough: Option<usize>,
    ) -> Result<Answer, StepError> {
        let path = PathAndQuery::try_from(format!("/{method}"))
            .map_err(|error| StepError::error(format!("cannot call {method}: {error}")))?;
        let mut sender = self.sender.clone();
        let transport = tower::service_fn(move |request| {
            let response = sender.send_request(request);
            async {
                let response =
                    response.await.map_err(|error| StepError::broken("no reply", &error))?;
                from_component(response.headers()).map(|()| response)
            }
        });
        let mut client =
            Grpc::with_origin(transport, self.origin.clone()).max_decoding_message_size(BODY_LIMIT);
        let messages = futures_util::stream::iter(messages);
        let request =
            Request::from_parts(MetadataMap::from_headers(metadata), Extensions::new(), messages);
        let mut answer = Answer {
            code: Code::Ok,
            explanation: String::new(),
            details: Bytes::new(),
            metadata: HeaderMap::new(),
            messages: Vec::new(),
        };
        let (metadata, mut stream, _) = match client.streaming(request, path, Unparsed).await {
            Ok(response) => response.into_parts(),
            Err(status) => return answer.ended_by(&status),
        };
        answer.metadata = metadata.into_headers();
        let mut size = 0;
        while enough.is_none_or(|enough| answer.messages.len() < enough) {
            match stream.message().await {
                Ok(Some(message)) => {
                    size += message.len();
                    answer.messages.push(message);
                }
                Ok(None) => {
                    let trailers = stream.trailers().await.ok().flatten();
                    answer.metadata.extend(trailers.unwrap_or_default().into_headers());
                    break;
                }
                Err(status) => return answer.ended_by(&status),
            }
            if size > BODY_LIMIT || answer.messages.len() > MAX_MESSAGES {
                return Err(too_large("the stream"));
            }
        }
        Ok(answer)
    }
}

impl Answer {
    /// A status with a source error comes from the client library, so no `expect` may match it.
    fn ended_by(mut self, status: &Status) -> Result<Self, StepError> {
        if let Some(source) = status.source() {
            let own = source.downcast_ref::<StepError>().cloned();
            return Err(own.unwrap_or_else(|| StepError::broken("no whole reply", source)));
        }
        if status.code() == Code::OutOfRange && status.message().contains("decoded message length")
        {
            return Err(too_large("a message"));
        }
        self.metadata.extend(status.metadata().clone().into_headers());
        if let Ok(text) =
            HeaderValue::from_bytes(status.message().replace(char::is_control, " ").as_bytes())
        {
            let _ = self.metadata.try_insert("grpc-message", text);
        }
        let details = Bytes::copy_from_slice(status.details());
        Ok(Self { code: status.code(), explanation: status.message().into(), details, ..self })
    }
}

struct Unparsed;

impl Codec for Unparsed {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Unparsed {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, into: &mut EncodeBuf<'_>) -> Result<(), Status> {
        into.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Unparsed {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining())))
    }
}
