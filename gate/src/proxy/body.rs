//! Moves a body from one stream to another, and keeps a copy of a short one.

use std::{
    io,
    task::{Context, Poll, ready},
};

use super::{
    fields::Fields,
    message::{Frame, Stream},
};

/// A request with a longer body is not sent again.
pub const MAX_REPLAY: usize = 256 << 10;

/// Which end of a transfer failed.
pub enum Broken {
    Source(io::Error),
    Sink,
}

#[derive(Default)]
pub struct Transfer {
    /// The last frame has been read.
    pub has_ended: bool,
    pub frames: u64,
}

impl Transfer {
    /// Without a sink, the body is read and dropped. What has been read goes out in one write.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        source: &mut dyn Stream,
        mut sink: Option<&mut dyn Stream>,
        mut observe: impl FnMut(&Frame),
    ) -> Poll<Result<(), Broken>> {
        while !self.has_ended {
            if let Some(sink) = &mut sink {
                ready!(sink.poll_ready(context)).map_err(|_| Broken::Sink)?;
            }
            let Poll::Ready(frame) = source.poll_frame(context) else { break };
            let frame = frame.map_err(Broken::Source)?;
            observe(&frame);
            (self.has_ended, self.frames) = (frame.is_last, self.frames + 1);
            if let Some(sink) = &mut sink {
                sink.send_frame(frame).map_err(|_| Broken::Sink)?;
            }
        }
        if let Some(sink) = sink {
            ready!(sink.poll_flush(context)).map_err(|_| Broken::Sink)?;
        }
        if self.has_ended { Poll::Ready(Ok(())) } else { Poll::Pending }
    }
}

/// What has been read of a request's body.
#[derive(Default)]
pub struct Replay {
    data: Vec<u8>,
    trailers: Option<Fields>,
}

impl Replay {
    /// Gives the copy up when it grows too long.
    pub fn record(replay: &mut Option<Self>, frame: &Frame) {
        replay.take_if(|kept| kept.data.len() + frame.data.len() > MAX_REPLAY);
        if let Some(kept) = replay {
            kept.data.extend_from_slice(&frame.data);
            kept.trailers.clone_from(&frame.trailers);
        }
    }

    pub fn frame(&self, is_last: bool) -> Frame {
        Frame { data: self.data.clone().into(), is_last, trailers: self.trailers.clone() }
    }
}
