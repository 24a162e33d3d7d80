//! What one step, by itself, shows of whether it writes.

use insitu_model::{
    Definition, Piece, Template,
    step::{Action, Amqp, Exec, Http, Json, Mqtt, Nats, Pairs, Text},
};

use crate::{
    claims::Claims,
    codes::Codes,
    flow::{Flow, Id},
    names::{Names, as_text},
};

const WRITING_METHODS: &str = "put patch delete mkcol move copy proppatch";
const WRITING_VERBS: &str = "add append cancel create delete destroy drop insert put purge register \
    remove reset revoke save set submit truncate update upload upsert write";
const READING_WORDS: &str = "calculate check count dryrun estimate eval evaluate explain filter find \
    get graphql list lookup preview query quote read render search validate verify";
const REDIS_WRITES: &str = "append decr decrby del expire flushall flushdb getdel getset hdel hincrby \
    hmset hset incr incrby lpop lpush lrem lset ltrim mset rename rpop rpush sadd set setex setnx spop \
    srem unlink xadd xdel zadd zincrby zrem";
const SQL_WRITES: [&str; 7] = [
    "insert into ",
    "delete from ",
    "truncate table ",
    "drop table ",
    "drop database ",
    "alter table ",
    "create table ",
];
const SQL_CLIENTS: &str = "psql mysql mariadb sqlite3 clickhouse-client";

pub enum Evidence {
    /// The protocol says that it writes.
    Proof(String),
    /// Its name or its use suggests that it writes.
    Sign(String),
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// Of `createOrder`, `create-order` and `CREATE_ORDER` alike.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let ends = |pair: &[u8]| {
            !pair[1].is_ascii_alphanumeric()
                || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
        };
        let length = rest.as_bytes().windows(2).position(ends).map_or(rest.len(), |at| at + 1);
        let word;
        (word, rest) = rest.split_at_checked(length)?;
        (!word.is_empty()).then_some(word)
    })
}

/// What the author wrote, with a row's values, and 0 in the other holes.
fn filled(template: &Template, row: &Names<'_>, escape: fn(String) -> String) -> String {
    let texts = template.pieces().iter().map(|piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Data(text) => escape(text.clone()),
        Piece::Variable(name) => row.known(name).map_or("0".into(), |it| escape(as_text(it))),
    });
    texts.collect()
}

fn written(template: &Template, row: &Names<'_>) -> String {
    filled(template, row, |text| text)
}

/// A value cannot start a segment or a parameter.
fn path_of(http: &Http, row: &Names<'_>) -> String {
    filled(&http.path, row, |text| text.replace(['/', '?', '&', '='], "%"))
}

/// Those of the query, and `others`.
fn parameters(
    http: &Http,
    others: Option<&Pairs<String, Text>>,
    row: &Names<'_>,
) -> Vec<(String, String)> {
    let path = path_of(http, row);
    let in_path = path.split(['?', '&']).skip(1).map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (name.to_owned(), value.to_owned())
    });
    let named = (http.query.iter().chain(others.into_iter().flat_map(|pairs| pairs.iter())))
        .map(|(name, value)| (name.clone(), value.items().map(|it| written(it, row)).collect()));
    in_path.chain(named).collect()
}

fn is_dry_run(http: &Http, row: &Names<'_>) -> bool {
    parameters(http, Some(&http.headers), row).into_iter().any(|(name, value)| {
        let name = name.to_lowercase().replace(['-', '_'], "");
        (name.ends_with("dryrun") || name == "validateonly") && !is_among("false 0 no off", &value)
    })
}

pub fn sounds_like_reading(http: &Http, row: &Names<'_>) -> bool {
    is_dry_run(http, row) || words(&path_of(http, row)).any(|word| is_among(READING_WORDS, word))
}

/// The writing method that a request has, or asks for by a header or by `_method`.
fn writing_method(http: &Http, row: &Names<'_>) -> Option<String> {
    let header = http.method_override().and_then(|method| method.items().next());
    let own = header.map_or_else(|| http.method.to_string(), |method| written(method, row));
    let fields = parameters(http, http.form.as_ref(), row).into_iter();
    let asked = fields.filter(|(name, _)| name == "_method").map(|(_, method)| method);
    let method = asked.chain([own]).find(|method| is_among(WRITING_METHODS, method))?;
    Some(method.to_uppercase())
}

/// The statuses on which the test goes on, if they are known.
fn accepted(flow: &Flow<'_>, id: Id, row: &Names<'_>) -> Option<Codes> {
    let own = flow[id].branches.is_empty().then_some(&flow[id]);
    let branches = flow.branches(id).map(|(_, branch)| branch);
    let mut judges =
        own.into_iter().chain(branches.filter(|it| !it.halts() && it.action.is_some()));
    judges.try_fold(Codes::default(), |all, judge| Some(all.or(Claims::of(judge, row).codes()?)))
}

pub fn expects_creation(flow: &Flow<'_>, id: Id, row: &Names<'_>) -> bool {
    accepted(flow, id, row).is_some_and(|codes| codes.and((200..300).collect()).is_only(201))
}

pub fn of_writing(
    flow: &Flow<'_>,
    id: Id,
    system: &Definition,
    row: &Names<'_>,
) -> Option<Evidence> {
    match flow[id].step.action()? {
        Action::Http(http) if http.writes() && !is_dry_run(http, row) => {
            of_request(flow, id, http, row)
        }
        Action::Grpc(grpc) => by_verb(grpc.target()?.1),
        Action::Mqtt(mqtt) if mqtt.publish.is_some() && mqtt.retain => Some(Evidence::Proof(
            "the broker keeps a retained message in place of the live one".into(),
        )),
        Action::Nats(Nats { request: Some(subject), .. }) => {
            written(subject, row).split('.').find_map(by_verb)
        }
        Action::Mqtt(Mqtt { publish: Some(_), .. })
        | Action::Nats(Nats { publish: Some(_), .. })
        | Action::Amqp(Amqp { publish: Some(_), .. }) => {
            Some(Evidence::Sign("live subscribers may act on what it publishes".into()))
        }
        Action::Tcp(tcp) if !tcp.hex => {
            let address = system.components.get(flow.target(id)?)?.first_address()?.to_string();
            let text = written(tcp.send.as_ref()?, row);
            let why = redis_write(&text)?;
            Some(if address.starts_with("redis") {
                Evidence::Proof(why)
            } else {
                Evidence::Sign(why)
            })
        }
        Action::Exec(exec) => of_program(exec, row).map(Evidence::Sign),
        _ => None,
    }
}

fn of_request(flow: &Flow<'_>, id: Id, http: &Http, row: &Names<'_>) -> Option<Evidence> {
    if let Some(method) = writing_method(http, row) {
        let is_refused =
            accepted(flow, id, row).is_some_and(|it| it.and((100..400).collect()).is_empty());
        return Some(if is_refused {
            Evidence::Sign(format!(
                "if the component fails to refuse it, {method} changes live data"
            ))
        } else {
            Evidence::Proof(format!("{method} changes what it names"))
        });
    }
    if expects_creation(flow, id, row) {
        return Some(Evidence::Proof("it expects 201 Created".into()));
    }
    if let Some(Json::Map(fields)) = &http.json
        && let Some((_, Json::Text(query))) =
            fields.iter().find(|(key, _)| key.literal() == Some("query"))
        && let query = written(query, row)
        && words(&query).next() == Some("mutation")
        && query.contains('{')
    {
        return Some(Evidence::Proof("it sends a GraphQL mutation".into()));
    }
    let path = path_of(http, row);
    let last = path.split('?').next()?.trim_end_matches('/').rsplit(['/', ':', '.']).next()?;
    by_verb(last).filter(|_| !sounds_like_reading(http, row))
}

fn by_verb(name: &str) -> Option<Evidence> {
    let verb = words(name).next().filter(|word| is_among(WRITING_VERBS, word))?;
    Some(Evidence::Sign(format!("its name says `{verb}`")))
}

/// In the inline form, or as an array of bulk strings.
fn redis_write(text: &str) -> Option<String> {
    let lines: Vec<&str> = text.lines().collect();
    let commands: Vec<&str> = if text.starts_with('*') {
        lines.windows(3).filter(|three| three[0].starts_with('*')).map(|three| three[2]).collect()
    } else {
        lines.iter().filter_map(|line| line.split_once(' ').unzip().0.or(Some(line))).collect()
    };
    let command = commands.into_iter().find(|command| is_among(REDIS_WRITES, command))?;
    Some(format!("`{command}` changes stored data"))
}

fn of_program(exec: &Exec, row: &Names<'_>) -> Option<String> {
    let command: Vec<String> = exec.command.iter().map(|word| written(word, row)).collect();
    let (program, arguments) = command.split_first()?;
    match program.rsplit('/').next()? {
        "curl" => {
            let method =
                arguments.iter().enumerate().find_map(|(index, word)| match word.as_str() {
                    "-X" | "--request" => arguments.get(index + 1).map(String::as_str),
                    word => word.strip_prefix("-X"),
                })?;
            is_among(WRITING_METHODS, method).then(|| format!("{method} changes what it names"))
        }
        "redis-cli" | "valkey-cli" => {
            let is_value =
                |index: usize| index > 0 && is_among("-h -p -a -u -n", &arguments[index - 1]);
            let mut plain = arguments.iter().enumerate();
            redis_write(plain.find(|(index, word)| !word.starts_with('-') && !is_value(*index))?.1)
        }
        client if is_among(SQL_CLIENTS, client) => arguments.iter().find_map(|argument| {
            let sql = argument.trim_start().to_lowercase();
            let updates = sql.starts_with("update ") && sql.contains(" set ");
            (updates || SQL_WRITES.iter().any(|start| sql.starts_with(start)))
                .then(|| "its SQL changes stored data".into())
        }),
        _ => None,
    }
}
