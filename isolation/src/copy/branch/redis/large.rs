//! Reads a large key page by page. `DUMP` would stop the live server until all of it was written.

use std::collections::HashMap;

use redis::{Value, cmd, from_redis_value, pipe};

use super::{Commands, Connection, Result, export::STEP_BYTES};

const MOST_BYTES: usize = 16 << 20;
const MOST_IN_A_PAGE: usize = 500;

type Bytes = Vec<u8>;

struct Pages<'a> {
    live: &'a mut Connection,
    commands: &'a mut Commands,
    key: &'a [u8],
    /// How many elements to take, in all and at once.
    wanted: usize,
    page: usize,
    is_whole: bool,
}

/// Takes up to `limit` of its elements. Returns whether those were all.
pub(super) async fn read(
    live: &mut Connection,
    key: &[u8],
    size: usize,
    limit: usize,
    commands: &mut Commands,
) -> Result<bool> {
    let (kind, left_ms): (String, i64) =
        pipe().cmd("TYPE").arg(key).cmd("PTTL").arg(key).query_async(live).await?;
    let count = match kind.as_str() {
        "none" => return Ok(true),
        "string" => "STRLEN",
        "list" => "LLEN",
        "hash" => "HLEN",
        "set" => "SCARD",
        "zset" => "ZCARD",
        "stream" => "XLEN",
        _ => return Ok(false),
    };
    let length: usize = cmd(count).arg(key).query_async(live).await?;
    let (room, each) = (commands.room().min(MOST_BYTES), size.div_ceil(length.max(1)));
    let (wanted, page) = match kind.as_str() {
        // Half a string would be a wrong value.
        "string" if length > room => return Ok(false),
        "string" => (length, length),
        _ => (length.min(limit).min(room / each), (STEP_BYTES / each).clamp(1, MOST_IN_A_PAGE)),
    };
    let mut pages = Pages { live, commands, key, wanted, page, is_whole: wanted == length };
    match kind.as_str() {
        "string" => pages.string().await?,
        "list" => pages.list().await?,
        "hash" => pages.scan("HSCAN", "HSET", 2).await?,
        "set" => pages.scan("SSCAN", "SADD", 1).await?,
        "zset" => pages.scan("ZSCAN", "ZADD", 2).await?,
        _ => pages.stream().await?,
    }
    if left_ms >= 0 {
        commands.push(cmd("PEXPIRE").arg(key).arg(left_ms));
    }
    Ok(wanted == length)
}

impl Pages<'_> {
    /// Read at once, as pages of two versions would be neither.
    async fn string(&mut self) -> Result<()> {
        let value: Option<Bytes> = cmd("GET").arg(self.key).query_async(self.live).await?;
        if let Some(value) = value {
            self.commands.push(cmd("SET").arg(self.key).arg(value));
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<()> {
        for start in (0..self.wanted).step_by(self.page) {
            let last = (start + self.page).min(self.wanted) - 1;
            let items: Vec<Bytes> =
                cmd("LRANGE").arg(self.key).arg(start).arg(last).query_async(self.live).await?;
            if items.is_empty() {
                break;
            }
            self.commands.push(cmd("RPUSH").arg(self.key).arg(items));
        }
        Ok(())
    }

    /// Each element is `width` words in the reply.
    async fn scan(&mut self, scan: &str, add: &str, width: usize) -> Result<()> {
        let (mut cursor, mut taken) = (0_u64, 0);
        // A scan may repeat elements, so one that is to take all gets room to reach its end.
        while taken < if self.is_whole { self.wanted * 2 } else { self.wanted } {
            let mut ask = cmd(scan);
            ask.arg(self.key).arg(cursor).arg("COUNT").arg(self.page);
            let (next, mut words): (u64, Vec<Bytes>) = ask.query_async(self.live).await?;
            taken += words.len() / width;
            if add == "ZADD" {
                // It takes the score before the member.
                words.reverse();
            }
            if !words.is_empty() {
                self.commands.push(cmd(add).arg(self.key).arg(words));
            }
            if next == 0 {
                break;
            }
            cursor = next;
        }
        Ok(())
    }

    async fn stream(&mut self) -> Result<()> {
        let mut from = "-".to_owned();
        for start in (0..self.wanted).step_by(self.page) {
            let mut ask = cmd("XRANGE");
            ask.arg(self.key)
                .arg(&from)
                .arg("+")
                .arg("COUNT")
                .arg(self.page.min(self.wanted - start));
            let entries: Vec<(String, Vec<Bytes>)> = ask.query_async(self.live).await?;
            for (id, fields) in entries {
                self.commands.push(cmd("XADD").arg(self.key).arg(&id).arg(fields));
                from = format!("({id}");
            }
        }
        let groups: Vec<HashMap<String, Value>> =
            cmd("XINFO").arg("GROUPS").arg(self.key).query_async(self.live).await?;
        for mut group in groups {
            let mut field = |name| from_redis_value::<Bytes>(group.remove(name)?).ok();
            if let Some((name, delivered)) = field("name").zip(field("last-delivered-id")) {
                let mut create = cmd("XGROUP");
                self.commands.push(
                    create.arg("CREATE").arg(self.key).arg(name).arg(delivered).arg("MKSTREAM"),
                );
            }
        }
        Ok(())
    }
}
