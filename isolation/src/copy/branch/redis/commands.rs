//! The commands that fill a Redis server, within a limit on their size.

use redis::{Arg, Cmd, Pipeline, RedisResult};

use super::Connection;

const MOST_BYTES: usize = 64 << 20;
const AT_ONCE: usize = 1000;

#[derive(Default)]
pub(super) struct Commands {
    batches: Vec<Pipeline>,
    bytes: usize,
}

impl Commands {
    pub fn push(&mut self, command: &Cmd) {
        let size =
            |argument| if let Arg::Simple(bytes) = argument { <[u8]>::len(bytes) } else { 0 };
        self.bytes += command.args_iter().map(size).sum::<usize>();
        if self.batches.last().is_none_or(|batch| batch.len() >= AT_ONCE) {
            self.batches.push(Pipeline::new());
        }
        if let Some(batch) = self.batches.last_mut() {
            batch.add_command(command.clone());
        }
    }

    /// How many more bytes may be added.
    pub fn room(&self) -> usize {
        MOST_BYTES.saturating_sub(self.bytes)
    }

    pub async fn send(&self, server: &mut Connection) -> RedisResult<()> {
        for batch in &self.batches {
            batch.exec_async(server).await?;
        }
        Ok(())
    }
}
