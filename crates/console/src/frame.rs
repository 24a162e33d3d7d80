//! The layout that all pages share.

use askama::Template;
use insitu_model::Run;

use crate::{links, parts::NavLink, run, words::counted};

pub const STYLE: &str = include_str!("../assets/console.css");
pub const SCRIPT: &str = include_str!("../assets/console.js");

const SECTIONS: [(&str, &str); 5] = [
    ("System", "system"),
    ("Nodes", "nodes"),
    ("Runs", "runs"),
    ("Triggers", "triggers"),
    ("Flaky tests", "flaky"),
];

pub struct Page {
    title: String,
    section: &'static str,
    /// Whether the script fetches it again and again.
    is_live: bool,
    body: String,
}

/// Who is signed in.
pub struct Visitor<'a> {
    pub name: &'a str,
    pub awaiting_review: usize,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    page: &'a Page,
    user: Option<&'a str>,
    sections: Vec<NavLink>,
    awaiting: Option<String>,
    /// For a page that must need no server.
    own_style: Option<&'a str>,
}

impl Page {
    pub(crate) fn new(
        title: impl Into<String>,
        section: &'static str,
        body: impl ToString,
    ) -> Self {
        Self { title: title.into(), section, is_live: true, body: body.to_string() }
    }

    pub(crate) fn live_if(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }

    pub fn html(&self, visitor: Option<Visitor>) -> String {
        let section = |(text, page): (&str, &str)| NavLink {
            text: text.into(),
            href: links::to(page, []),
            current: page == self.section,
        };
        let awaiting = visitor.as_ref().map_or(0, |visitor| visitor.awaiting_review);
        Frame {
            page: self,
            user: visitor.map(|visitor| visitor.name),
            sections: SECTIONS.map(section).into(),
            awaiting: (awaiting > 0).then(|| format!("{} to review", counted(awaiting, "plan"))),
            own_style: None,
        }
        .to_string()
    }
}

#[derive(Template)]
#[template(path = "notice.html")]
struct Notice<'a> {
    title: &'a str,
    /// Prose and code in turn.
    text: Vec<&'a str>,
    command: &'a str,
}

/// A page that says one thing, and perhaps what to type.
pub fn notice(title: &str, text: &str, command: &str) -> Page {
    let text = text.split('`').collect();
    Page::new(title, "", Notice { title, text, command }).live_if(false)
}

/// One page that holds a whole run and loads nothing.
pub fn report(run: &Run) -> String {
    let page = &run::page(run, None);
    Frame { page, user: None, sections: Vec::new(), awaiting: None, own_style: Some(STYLE) }
        .to_string()
}
