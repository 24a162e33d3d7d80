//! Reads an expression by recursive descent.

use insitu_model::{Invalid, invalid, step::Json, suggest};

use super::{Expression, Names, Operator, Value, tokens};
use crate::value::Constants;

pub const WORDS: [&str; 9] = ["and", "or", "not", "if", "then", "else", "true", "false", "null"];
const FUNCTIONS: [(&str, Operator); 5] = [
    ("min", Operator::Min),
    ("max", Operator::Max),
    ("sum", Operator::Sum),
    ("count", Operator::Count),
    ("text", Operator::Text),
];
/// Counted with each `let` and table written out.
const MAX_PARTS: usize = 1000;
const MAX_DEPTH: usize = 32;

type Parsed = Result<Expression, Invalid>;

struct Parser<'a> {
    rest: &'a [&'a str],
    names: Names<'a>,
    constants: &'a mut Constants,
    parts: usize,
    depth: usize,
}

impl Names<'_> {
    pub fn parse(self, text: &str, constants: &mut Constants) -> Parsed {
        let tokens = tokens::split(text)?;
        let mut parser = Parser { rest: &tokens, names: self, constants, parts: 0, depth: 0 };
        let expression = parser.nested(Parser::whole)?;
        match parser.rest.first() {
            None => Ok(expression),
            Some(extra) => Err(invalid!(
                "`{extra}` follows a complete expression",
                "join conditions with `and` or `or`"
            )),
        }
    }
}

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> bool {
        let is_next = self.rest.first() == Some(&token);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn require(&mut self, token: &str) -> Result<(), Invalid> {
        let place =
            self.rest.first().map_or("at the end".into(), |next| format!("before `{next}`"));
        self.take(token)
            .then_some(())
            .ok_or_else(|| invalid!("`{token}` is missing {place}", "add it"))
    }

    fn count(&mut self, parts: usize) -> Result<(), Invalid> {
        self.parts += parts;
        if self.parts > MAX_PARTS || self.depth > MAX_DEPTH {
            return Err(invalid!(
                "an expression may have {MAX_PARTS} parts, nested {MAX_DEPTH} deep",
                "keep some of this one in a variable"
            ));
        }
        Ok(())
    }

    fn nested(&mut self, read: fn(&mut Self) -> Parsed) -> Parsed {
        self.depth += 1;
        let read = self.count(0).and_then(|()| read(self));
        self.depth -= 1;
        read
    }

    fn whole(&mut self) -> Parsed {
        if !self.take("if") {
            return self.chain(&[("or", Operator::Or)], |this| {
                this.chain(&[("and", Operator::And)], Self::negation)
            });
        }
        let condition = self.nested(Self::whole)?;
        self.require("then")?;
        let first = self.nested(Self::whole)?;
        self.require("else")?;
        Ok(Operator::If.of([condition, first, self.nested(Self::whole)?]))
    }

    fn chain(&mut self, signs: &[(&str, Operator)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some((_, operator)) = signs.iter().find(|(sign, _)| self.take(sign)) {
            left = operator.of([left, operand(self)?]);
        }
        Ok(left)
    }

    fn negation(&mut self) -> Parsed {
        if self.take("not") {
            return Ok(Operator::Not.of([self.nested(Self::negation)?]));
        }
        let left = self.sum()?;
        let sign = ["==", "!=", "<", "<=", ">", ">="].into_iter().find(|sign| self.take(sign));
        Ok(match sign {
            None => left,
            Some("==") => Operator::Equal.of([left, self.sum()?]),
            Some("!=") => Operator::Unequal.of([left, self.sum()?]),
            Some("<") => Operator::Less.of([left, self.sum()?]),
            Some("<=") => Operator::AtMost.of([left, self.sum()?]),
            Some(">") => Operator::Less.of([self.sum()?, left]),
            Some(_) => Operator::AtMost.of([self.sum()?, left]),
        })
    }

    fn sum(&mut self) -> Parsed {
        use Operator::{Add, Divide, Multiply, Remainder, Subtract};
        self.chain(&[("+", Add), ("-", Subtract)], |this| {
            this.chain(&[("*", Multiply), ("/", Divide), ("%", Remainder)], Self::operand)
        })
    }

    fn operand(&mut self) -> Parsed {
        self.count(1)?;
        let (&token, rest) = self
            .rest
            .split_first()
            .ok_or_else(|| invalid!("the expression ends too soon", "add a value"))?;
        self.rest = rest;
        let value = match token {
            "(" => return self.enclosed(")"),
            "-" => {
                let zero = Expression::Value(Value::Number(0));
                return Ok(Operator::Subtract.of([zero, self.nested(Self::operand)?]));
            }
            "null" | "Null" | "NULL" => Value::Null,
            "true" | "True" | "TRUE" => Value::Bool(true),
            "false" | "False" | "FALSE" => Value::Bool(false),
            _ if token.starts_with(['\'', '"']) => {
                self.constants.add(&Json::Text(token[1..token.len() - 1].parse()?))?
            }
            _ if token.starts_with(|c: char| c.is_ascii_digit()) => {
                Value::Number(token.parse().map_err(|_| {
                    invalid!(
                        "`{token}` is no whole number of 64 bits",
                        "count in a smaller unit, such as cents"
                    )
                })?)
            }
            _ if token.starts_with(char::is_alphabetic) && !WORDS.contains(&token) => {
                return self.name(token);
            }
            "if" => {
                return Err(Invalid::new(
                    "this `if` is part of something larger",
                    "put it in brackets",
                ));
            }
            _ => return Err(invalid!("found `{token}` where a value should be", "add one")),
        };
        Ok(Expression::Value(value))
    }

    fn enclosed(&mut self, end: &str) -> Parsed {
        let inner = self.nested(Self::whole)?;
        self.require(end).map(|()| inner)
    }

    fn name(&mut self, name: &'a str) -> Parsed {
        if self.take("(") {
            return self.call(name);
        }
        if let Some(table) = self.names.table(name).filter(|_| self.take("[")) {
            return Ok(Expression::Element(
                self.names.time,
                table.clone(),
                self.enclosed("]")?.into(),
            ));
        }
        let named = self.names.find(name).ok_or_else(|| self.names.not_found_error(name))?;
        self.count(named.size()).map(|()| named)
    }

    /// A table among the arguments stands for all its values.
    fn call(&mut self, name: &str) -> Parsed {
        let Some(&(_, function)) = FUNCTIONS.iter().find(|(own, _)| *own == name) else {
            let nearest = suggest(name, FUNCTIONS.map(|(name, _)| name));
            return Err(invalid!("no function is named `{name}`", "{nearest}"));
        };
        let mut arguments = Vec::new();
        while arguments.is_empty() || self.take(",") {
            match self.rest {
                [name, "," | ")", ..] if let Some(table) = self.names.table(name) => {
                    self.rest = &self.rest[1..];
                    self.count(table.slots.len())?;
                    let time = self.names.time;
                    arguments.extend(table.slots.clone().map(|slot| Expression::Slot(time, slot)));
                }
                _ => arguments.push(self.nested(Self::whole)?),
            }
        }
        self.require(")")?;
        match function {
            Operator::Text if arguments.len() > 1 => {
                return Err(Invalid::new("`text` takes one number", "remove the others"));
            }
            Operator::Count if arguments.len() < 2 => {
                return Err(Invalid::new(
                    "`count` needs a value to look for",
                    "write count(table, value)",
                ));
            }
            Operator::Count => arguments.rotate_right(1),
            _ => {}
        }
        Ok(Expression::Apply(function, arguments))
    }
}
