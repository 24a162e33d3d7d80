//! XPath on a reply.

use serde_json::Value;
use uppsala::{Document, XPathEvaluator, XPathValue};

use crate::error::StepError;

/// Bounds the time of one expression.
const MAX_NODE_VISITS: usize = 10_000_000;

pub struct Xml {
    document: Document<'static>,
    evaluator: XPathEvaluator,
}

impl Xml {
    /// A name without a prefix is found in any default namespace. Strict XPath would find nothing
    /// there, and so let a check for absence pass.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut document = uppsala::parse(text).map_err(|error| error.to_string())?.into_static();
        let mut evaluator = XPathEvaluator::new().with_max_node_visits(MAX_NODE_VISITS);
        // In reverse, so that the first declaration of a prefix counts.
        for node in document.descendants(document.root()).into_iter().rev() {
            let Some(element) = document.element_mut(node) else { continue };
            for (prefix, namespace) in &element.namespace_declarations {
                evaluator.add_namespace(&**prefix, &**namespace);
            }
            if element.name.prefix.is_none() {
                element.name.namespace_uri = None;
            }
        }
        document.prepare_xpath();
        Ok(Self { document, evaluator })
    }

    /// The text of each node, or the one text, number or truth value that the expression gives.
    pub fn select(&self, expression: &str) -> Result<Vec<Value>, StepError> {
        let document = &self.document;
        let found = (self.evaluator.evaluate(document, document.root(), expression))
            .map_err(|error| StepError::error(format!("cannot evaluate the XPath: {error}")))?;
        let each = match found {
            XPathValue::NodeSet(nodes) => {
                nodes.into_iter().map(|node| XPathValue::NodeSet(vec![node])).collect()
            }
            one => vec![one],
        };
        Ok(each.iter().map(|value| value.to_string_value(document).into()).collect())
    }
}
