//! XPath 1.0, with holes for variables.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, Template, invalid};

/// An expression such as `//order/@id`. A hole stands for one text: `//order[@id={{ id }}]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Template")]
pub struct XPath(Template);

impl XPath {
    pub fn template(&self) -> &Template {
        &self.0
    }

    pub fn render<E>(&self, lookup: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
        self.0.render_with(lookup, |value, out| {
            // XPath has no escape for a quote.
            *out += &format!("concat('','{}')", value.replace('\'', r#"',"'",'"#));
        })
    }
}

impl TryFrom<Template> for XPath {
    type Error = Invalid;

    fn try_from(template: Template) -> Result<Self, Invalid> {
        let path = Self(template);
        let (sample, written) = (path.render::<Invalid>(|_| Ok("0".into()))?, &path.0);
        let document = uppsala::Document::new();
        match uppsala::XPathEvaluator::new().evaluate(&document, document.root(), &sample) {
            Ok(_) => Ok(path),
            Err(error) => Err(invalid!(
                "`{written}` is not XPath 1.0 ({error})",
                "write one like //order[@id={{{{ id }}}}]/state, with no quotes around a variable"
            )),
        }
    }
}
