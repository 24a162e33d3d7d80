//! HTTP/2, on the `h2` crate.

mod client;
mod server;

use std::{
    io,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{RecvStream, SendStream};

pub use self::{
    client::{Call, Client, was_refused},
    server::serve,
};
use super::{
    fields::Fields,
    message::{Frame, Framing, Stream},
};

/// A stream's two bodies. Each is there once its head has passed.
#[derive(Default)]
pub struct Bodies {
    incoming: Option<RecvStream>,
    /// Absent if the head ended the message.
    outgoing: Option<SendStream<Bytes>>,
    has_ended: bool,
}

impl Stream for Bodies {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        let Some(incoming) = &mut self.incoming else { return Poll::Pending };
        let frame = match ready!(incoming.poll_data(context)) {
            Some(data) => {
                let data = data.map_err(io::Error::other)?;
                incoming.flow_control().release_capacity(data.len()).ok();
                Frame { data, is_last: incoming.is_end_stream(), trailers: None }
            }
            None => {
                let trailers = ready!(incoming.poll_trailers(context)).map_err(io::Error::other)?;
                Frame { trailers: trailers.as_ref().map(Fields::from), ..Frame::last(Bytes::new()) }
            }
        };
        Poll::Ready(Ok(frame))
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(outgoing) = &mut self.outgoing else { return Poll::Ready(Ok(())) };
        outgoing.reserve_capacity(1);
        if outgoing.capacity() == 0 {
            let capacity = ready!(outgoing.poll_capacity(context));
            capacity.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(()))
    }

    fn send_frame(&mut self, Frame { data, is_last, trailers }: Frame) -> io::Result<()> {
        let Some(outgoing) = &mut self.outgoing else { return Ok(()) };
        if !data.is_empty() || is_last && trailers.is_none() {
            outgoing.send_data(data, is_last && trailers.is_none()).map_err(io::Error::other)?;
        }
        if let Some(trailers) = trailers {
            outgoing.send_trailers(to_map(&trailers)?).map_err(io::Error::other)?;
        }
        self.has_ended = is_last;
        Ok(())
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

fn to_map(fields: &Fields) -> io::Result<http::HeaderMap> {
    let mut map = fields.to_map().map_err(io::Error::other)?;
    map.remove(http::header::TRANSFER_ENCODING);
    Ok(map)
}

/// Leaves `Content-Length` in `fields` only where HTTP/1 is to frame the body by it.
fn framing(fields: &mut Fields, body: &RecvStream) -> io::Result<Framing> {
    match super::http1::content_length(fields)? {
        Some(length) if length == 0 && body.is_end_stream() => Ok(Framing::EMPTY),
        Some(length) if length > 0 && fields.get("trailer").is_none() => {
            Ok(Framing::Length(length))
        }
        _ => {
            fields.remove("content-length");
            Ok(if body.is_end_stream() { Framing::EMPTY } else { Framing::Chunked })
        }
    }
}
