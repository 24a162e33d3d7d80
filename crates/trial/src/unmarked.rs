//! The values that a test's unmarked writes send, as far as its file spells them out.

use insitu_model::{
    Piece, Template, Test, WriteValues,
    step::{Action, Cell, Json, Operand, Pairs},
};

/// A gate searches business writes for these, so their number is bounded.
const MAX_WRITES: usize = 64;
const MAX_VALUES: usize = 16;
const MAX_READ: usize = 1024;
/// A write needs one value this long to be told from any other.
const SHORTEST_TELLING: usize = 4;

type Row = Pairs<String, Cell>;

pub(crate) fn unmarked_writes(test: &Test) -> Vec<WriteValues> {
    let mut all = Vec::new();
    let no_row = test.parameters.is_empty().then_some(None);
    for row in test.parameters.iter().take(MAX_WRITES).map(Some).chain(no_row) {
        test.walk_tested(|step| {
            let mut values = Values { row, found: Vec::new() };
            if let Some(action) = step.action().filter(|_| step.writes() && !step.names_token()) {
                values.of_action(action);
            }
            values.found.sort_by_key(|value| std::cmp::Reverse(value.len()));
            values.found.truncate(MAX_VALUES);
            let is_telling = values.found.first().is_some_and(|it| it.len() >= SHORTEST_TELLING);
            let write = WriteValues(values.found);
            if is_telling && all.len() < MAX_WRITES && !all.contains(&write) {
                all.push(write);
            }
        });
    }
    all
}

struct Values<'a> {
    row: Option<&'a Row>,
    found: Vec<String>,
}

impl Values<'_> {
    fn of_action(&mut self, action: Action<'_>) {
        let (json, body) = match action {
            Action::Http(http) => {
                let fields = http.form.iter().flat_map(Pairs::values).chain(http.query.values());
                fields.for_each(|text| self.of_json(text.json()));
                for part in http.multipart.iter().flat_map(Pairs::values).flatten() {
                    part.text.iter().for_each(|text| self.of_text(text));
                    part.json.iter().for_each(|json| self.of_json(json));
                }
                (&http.json, &http.body)
            }
            Action::Grpc(grpc) => (&grpc.json, &None),
            Action::Mqtt(mqtt) => (&mqtt.json, &mqtt.body),
            Action::Nats(nats) => (&nats.json, &nats.body),
            Action::Amqp(amqp) => (&amqp.json, &amqp.body),
            Action::WebSocket(socket) => (&socket.json, &socket.body),
            _ => return,
        };
        json.iter().for_each(|json| self.of_json(json));
        body.iter().for_each(|body| self.of_text(body));
    }

    /// Keys are left out: business has the same.
    fn of_json(&mut self, json: &Json) {
        match json {
            Json::Null | Json::Bool(_) => {}
            Json::Number(number) => self.of_words(&number.to_string()),
            Json::Digits(number) => self.of_words(number),
            Json::Text(text) => self.of_text(text),
            Json::List(items) => items.iter().for_each(|item| self.of_json(item)),
            Json::Map(pairs) => pairs.values().for_each(|value| self.of_json(value)),
        }
    }

    fn of_text(&mut self, text: &Template) {
        for piece in text.pieces() {
            match piece {
                Piece::Text(text) | Piece::Data(text) => self.of_words(text),
                Piece::Variable(name) => {
                    // Taken out meanwhile, as a cell may name itself.
                    let row = self.row.take();
                    let cell = row.and_then(|row| row.iter().find(|(key, _)| key == name));
                    cell.iter().for_each(|(_, cell)| self.of_json(&cell.0));
                    self.row = row;
                }
            }
        }
    }

    /// Only runs of ASCII letters and digits look the same in JSON, a form and a URL.
    fn of_words(&mut self, text: &str) {
        for word in text.split(|c: char| !c.is_ascii_alphanumeric()) {
            if !word.is_empty()
                && self.found.len() < MAX_READ
                && !self.found.iter().any(|it| it == word)
            {
                self.found.push(word.into());
            }
        }
    }
}
