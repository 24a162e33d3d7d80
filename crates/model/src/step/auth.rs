//! How a request proves who sends it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use super::{Pairs, TemplateVisitor, is_default};
use crate::{Address, Template};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Auth {
    Basic {
        user: Template,
        password: Template,
    },
    Bearer(Template),
    OAuth2(Box<OAuth2>),
    /// Leaves out the component's `auth`.
    None,
}

/// The client credentials grant of RFC 6749.
#[apply(Pairs => #[serde(default, skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    pub token_url: TokenUrl,
    pub client_id: Template,
    /// Usually `{{ secret.NAME }}`.
    pub client_secret: Template,
    /// More fields of the token request, such as `scope` and `audience`.
    pub form: Pairs<String, Template>,
    /// Sends the id and the secret as fields, for a server that takes no basic authentication.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials_in_form: bool,
}

/// A URL with its path as written, as a final `/` matters to some servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct TokenUrl {
    written: String,
    pub server: Address,
    pub path: String,
}

impl TryFrom<String> for TokenUrl {
    type Error = crate::Invalid;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        let url = url::Url::parse(&written).ok().filter(|url| url.scheme().starts_with("http"));
        let url = url.ok_or_else(|| {
            crate::Invalid::new(
                "this is not an HTTP URL",
                "write one like https://id.example/token",
            )
        })?;
        let path = url[url::Position::BeforePath..url::Position::AfterQuery].into();
        Ok(Self { server: url[..url::Position::BeforePath].parse()?, path, written })
    }
}

impl From<TokenUrl> for String {
    fn from(url: TokenUrl) -> Self {
        url.written
    }
}

impl Auth {
    pub(super) fn templates<'a>(&'a self, visit: TemplateVisitor<'_, 'a>) {
        match self {
            Self::Basic { user, password } => [user, password].into_iter().for_each(visit),
            Self::Bearer(token) => visit(token),
            Self::OAuth2(grant) => {
                grant.form.values().chain([&grant.client_id, &grant.client_secret]).for_each(visit);
            }
            Self::None => {}
        }
    }
}
