//! Builds the tree from the parser's events, within limits on nesting and alias expansion.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use granit_parser::{
    ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Span, StrInput, Tag,
};
use smol_str::SmolStr;

use super::{Entry, Error, Node, Position, Value, number::number};

const MAX_VALUES: usize = 8_000_000;
const MAX_TEXT_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 64;
/// Up to this many keys, comparing with each is faster than hashing.
const FEW_KEYS: usize = 16;

/// The documents of a file, without empty ones. An error never quotes a value, which may be secret.
pub fn parse(text: &str) -> Result<Vec<Node>, Error> {
    let text = text.trim_start_matches('\u{feff}');
    let documents = match Builder::new(text, text).documents() {
        Err(Failure::Syntax(error))
            if *error.kind() == ErrorKind::PlainScalarStartsWithDashFlowIndicator =>
        {
            Builder::new(text, &mask_bare_dashes(text)).documents()
        }
        documents => documents,
    };
    documents.map_err(|failure| match failure {
        Failure::Syntax(error) => syntax_error(&error, text),
        Failure::Content(error) => error,
    })
}

/// YAML 1.2 forbids the bare dash in `[wget, -O, -, URL]`, but Docker and kubectl accept it. Each is
/// replaced by `_` for the parser. A trial parse tells these from dashes inside other text.
fn mask_bare_dashes(text: &str) -> String {
    let trial = text.replace("-,", "_,").replace("-]", "_]").replace("-}", "_}");
    let mut masked = text.to_owned();
    for (event, span) in Parser::new_from_str(&trial).map_while(Result::ok) {
        if let (Some(("_", ScalarStyle::Plain)), Some(range)) = (event.scalar(), span.byte_range())
        {
            masked.replace_range(range, "_");
        }
    }
    masked
}

fn syntax_error(error: &ScanError, text: &str) -> Error {
    // Both come along when text is copied from a web page, and the parser's message hides them.
    let fence = text.trim_start().starts_with("```").then(|| text.find('`')).flatten();
    let (offset, error) = if let Some(offset) = fence {
        (offset, Error::new("this is a Markdown fence", "remove the ``` lines"))
    } else if let Some(offset) = text.find(":\u{a0}") {
        (offset, Error::new("a no-break space follows this colon", "type a plain space"))
    } else if *error.kind() == ErrorKind::RecursionLimitExceeded {
        return too_deep(position_of(error.marker()));
    } else {
        let remedy = "check the indentation (spaces, no tabs), and quote text that holds `: `, \
                      ` #` or brackets";
        let cause = format!("this is not valid YAML: {}", error.kind());
        return Error::new(cause, remedy).at(position_of(error.marker()));
    };
    let lines = text[..offset].split('\n');
    let column = lines.clone().next_back().map_or(0, |line| line.chars().count());
    error.at(position_of(&Marker::new(0, lines.count(), column).with_byte_offset(Some(offset))))
}

fn too_deep(position: Position) -> Error {
    Error::new(format!("values are nested more than {MAX_DEPTH} deep"), "flatten them").at(position)
}

fn position_of(marker: &Marker) -> Position {
    let [line, column, offset] =
        [marker.line(), marker.col() + 1, marker.byte_offset().unwrap_or(0)]
            .map(|number| u32::try_from(number).unwrap_or(u32::MAX));
    Position { line, column, offset }
}

/// `!name` or a bare `!`, as opposed to a standard tag such as `!!str`.
fn is_local(tag: &Tag) -> bool {
    matches!(tag.handle(), "!" | "")
}

enum Failure {
    Syntax(ScanError),
    Content(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Content(error)
    }
}

/// What a value amounts to with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    text_bytes: usize,
    depth: usize,
}

struct Builder<'a> {
    original: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, Size)>,
    /// Of everything read so far. Its `depth` is the deepest level within the current value.
    total: Size,
    /// Of the latest value that was written out. An empty value is reported there.
    position: Position,
    /// Of the lists and maps that are still open, the innermost last. Each then takes one allocation.
    items: Vec<Node>,
    entries: Vec<Entry>,
}

impl<'a> Builder<'a> {
    fn new(original: &'a str, masked: &'a str) -> Self {
        let options = granit_parser::options! {
            emit_comments: false,
            block_scalar_eof_without_line_feed: true,
        };
        let parser = Parser::new_from_str_with_options(masked, options);
        let (anchors, total, items, entries) = Default::default();
        Self { original, parser, anchors, total, position: Position::START, items, entries }
    }

    fn documents(mut self) -> Result<Vec<Node>, Failure> {
        let mut documents = Vec::new();
        while let Some(event) = self.parser.next() {
            if let (Event::DocumentStart(..), _) = event.map_err(Failure::Syntax)? {
                documents.extend(self.node(0)?.filter(|root| !root.is_null()));
            }
        }
        Ok(documents)
    }

    /// The next value, or `None` at the end of its list or map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Failure> {
        let next = self.parser.next().transpose().map_err(Failure::Syntax)?;
        let Some((event, span)) = next.filter(|(event, _)| event.is_node()) else {
            return Ok(None);
        };
        if !span.is_empty() || event.scalar().is_none() {
            self.position = position_of(&span.start);
        }
        let (position, before) = (self.position, self.total);
        self.total.depth = depth;
        let value = match &event {
            Event::Alias(anchor) => {
                let (node, size) = self.anchors.get(anchor).cloned().ok_or_else(|| {
                    Error::new("this alias is inside its own anchor", "remove it").at(position)
                })?;
                self.count(Size { depth: depth + size.depth, ..size })?;
                self.total.depth = self.total.depth.max(before.depth);
                return Ok(Some(node));
            }
            Event::Scalar(text, style, ..) => {
                self.count(Size { values: 1, text_bytes: text.len(), depth })?;
                self.scalar(text, *style, event.tag(), span)?
            }
            Event::SequenceStart(..) => self.list(depth + 1)?,
            _ => self.map(depth + 1)?,
        };
        let mut node = Node { position, value };
        if let Some(tag) = event.tag().filter(|tag| is_local(tag)) {
            node = Node { position, value: Value::Tagged(Rc::new((tag.suffix().into(), node))) };
        }
        if let Some(anchor) = event.anchor_id() {
            let size = Size {
                values: self.total.values - before.values,
                text_bytes: self.total.text_bytes - before.text_bytes,
                depth: self.total.depth - depth,
            };
            self.anchors.insert(anchor, (node.clone(), size));
        }
        self.total.depth = self.total.depth.max(before.depth);
        Ok(Some(node))
    }

    fn count(&mut self, size: Size) -> Result<(), Error> {
        self.total.values += size.values;
        self.total.text_bytes += size.text_bytes;
        self.total.depth = size.depth;
        if size.depth > MAX_DEPTH {
            return Err(too_deep(self.position));
        }
        if self.total.values > MAX_VALUES || self.total.text_bytes > MAX_TEXT_BYTES {
            let cause = "with its aliases expanded, the file passes 8 million values or 256 MiB";
            return Err(Error::new(cause, "use fewer aliases within aliases").at(self.position));
        }
        Ok(())
    }

    fn scalar(
        &self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
        span: Span,
    ) -> Result<Value, Error> {
        let is_plain = match tag.filter(|tag| !is_local(tag)) {
            Some(tag) => match tag.core_suffix() {
                Some("float" | "int") if number(text).is_none() => {
                    let error = Error::new(
                        "this value is tagged as a number, but is none",
                        "remove the tag",
                    );
                    return Err(error.at(self.position));
                }
                kind => matches!(kind, Some("bool" | "float" | "int" | "null")),
            },
            None => style == ScalarStyle::Plain,
        };
        // The parser reports an empty value as `~`, and a masked dash as `_`.
        let text = match (text, style, span.slice(self.original)) {
            ("_", ScalarStyle::Plain, Some("-")) => "-",
            ("~", ScalarStyle::Plain, typed) if typed != Some("~") => "",
            _ => text,
        };
        Ok(if is_plain { Value::Plain(text.into()) } else { Value::Text(text.into()) })
    }

    fn list(&mut self, depth: usize) -> Result<Value, Failure> {
        self.count(Size { values: 1, text_bytes: 0, depth })?;
        let start = self.items.len();
        while let Some(item) = self.node(depth)? {
            self.items.push(item);
        }
        Ok(Value::List(self.items.drain(start..).collect()))
    }

    fn map(&mut self, depth: usize) -> Result<Value, Failure> {
        self.count(Size { values: 1, text_bytes: 0, depth })?;
        let (start, mut keys, mut merged) = (self.entries.len(), HashSet::new(), None);
        while let Some(Node { position, value: key }) = self.node(depth)? {
            let (Value::Plain(key) | Value::Text(key)) = key else {
                let remedy = "put quotes around text that starts with `{{`, or render a template \
                              first, as with `helm template`";
                return Err(Error::new("a key here is not text", remedy).at(position).into());
            };
            let Some(value) = self.node(depth)? else { break };
            let is_twice = match &*key {
                "<<" => merged.replace((position, value)).is_some(),
                _ => !self.add_new(start, &mut keys, Entry { key: key.clone(), position, value }),
            };
            if is_twice {
                let cause = format!("the key `{key}` is given twice");
                return Err(Error::new(cause, "remove or rename one of them").at(position).into());
            }
        }
        if let Some((position, merged)) = merged {
            let maps = match &merged.value {
                Value::List(maps) => maps,
                _ => std::slice::from_ref(&merged),
            };
            if !maps.iter().all(|map| matches!(map.value, Value::Map(_))) {
                let error = Error::new("`<<` merges only keys and values", "write `<<: *anchor`");
                return Err(error.at(position).into());
            }
            for (key, position, value) in maps.iter().flat_map(Node::entries) {
                self.add_new(
                    start,
                    &mut keys,
                    Entry { key: key.into(), position, value: value.clone() },
                );
            }
        }
        Ok(Value::Map(self.entries.drain(start..).collect()))
    }

    /// Adds to the map that begins at `start`, unless it has the key. `keys` are its keys, once it has many.
    fn add_new(&mut self, start: usize, keys: &mut HashSet<SmolStr>, entry: Entry) -> bool {
        let own = &self.entries[start..];
        let is_new = if own.len() < FEW_KEYS {
            own.iter().all(|other| other.key != entry.key)
        } else {
            keys.extend(own[keys.len()..].iter().map(|other| other.key.clone()));
            !keys.contains(&entry.key)
        };
        if is_new {
            self.entries.push(entry);
        }
        is_new
    }
}
