//! Bearer tokens. Each holds 128 random bits, so a fast hash is enough to store it by.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::Path,
    sync::Arc,
};

use insitu_proto::{
    Pin,
    access::{Role, TokenStatus, TokenTerms},
};
use insitu_state::{content_hash, now_ms, random_token, write_private};
use insitu_store::Record;
use serde::{Deserialize, Serialize};

use super::{Access, Caller, caller::Principal, members::check_name, unusable};
use crate::Error;

const LONGEST_NAME: usize = 64;
const SHORTEST_TOKEN: usize = 16;
/// The names of the tokens in coordinators' homes start with this.
pub(super) const OF_HOME: &str = "home-";
pub(super) const EMBEDDED: &str = "embedded";

#[derive(Serialize, Deserialize)]
pub(super) struct Token {
    status: TokenStatus,
    /// Absent once it is revoked.
    hash: Option<String>,
    /// The one that it names. Tokens of earlier versions, and those that users wrote, lack it.
    #[serde(default)]
    authority: Option<Pin>,
}

impl Record for Token {
    const KIND: &str = "token";
}

impl Token {
    fn new(terms: TokenTerms, text: &str, created_by: String) -> Self {
        let created_at = now_ms();
        let expires_at = terms.lifetime.map(|lifetime| created_at + lifetime.as_millis() as u64);
        let status = TokenStatus { terms, created_by, created_at, expires_at };
        Self { status, hash: Some(content_hash(text.as_bytes())), authority: Pin::in_token(text) }
    }

    fn is_valid(&self) -> bool {
        self.hash.is_some() && self.status.expires_at.is_none_or(|end| now_ms() < end)
    }
}

/// Stands for a token in a console session, which so has its role and ends with it.
#[derive(Serialize, Deserialize)]
pub(super) struct Delegation {
    pub(super) token_hash: String,
    pub(super) user: Option<String>,
}

/// The valid tokens.
#[derive(Default)]
pub(super) struct Tokens {
    by_name: HashMap<String, (Token, Arc<Principal>)>,
    names_by_hash: HashMap<String, String>,
}

impl Tokens {
    pub fn put(&mut self, token: Token) {
        let TokenTerms { name, role, .. } = token.status.terms.clone();
        if self.by_name.get(&name).is_some_and(|(known, _)| known.hash == token.hash) {
            return;
        }
        self.end(&name);
        if let Some(hash) = token.hash.clone().filter(|_| token.is_valid()) {
            self.names_by_hash.insert(hash, name.clone());
            self.by_name.insert(name.clone(), (token, Principal::new(&name, role)));
        }
    }

    fn end(&mut self, name: &str) {
        let Some((token, principal)) = self.by_name.remove(name) else { return };
        principal.ended.cancel();
        // Two homes may have been given the same token.
        let twin = self.by_name.iter().find(|(_, (other, _))| other.hash == token.hash);
        let hash = token.hash.unwrap_or_default();
        match twin {
            Some((twin, _)) => self.names_by_hash.insert(hash, twin.clone()),
            None => self.names_by_hash.remove(&hash),
        };
    }

    pub fn end_expired(&mut self) {
        let expired = self.by_name.iter().filter(|(_, (token, _))| !token.is_valid());
        let names: Vec<_> = expired.map(|(name, _)| name.clone()).collect();
        names.iter().for_each(|name| self.end(name));
    }

    /// The time that this takes tells only of hashes, from which no token can be worked out.
    pub fn find(&self, hash: &str) -> Option<Arc<Principal>> {
        let name = self.names_by_hash.get(hash)?;
        let (token, principal) = self.by_name.get(name)?;
        token.is_valid().then(|| principal.clone())
    }

    /// Each coordinator replaces those of its own home.
    pub fn made_for_another(&self, authority: &Pin) -> Vec<String> {
        let is_old =
            |token: &Token| token.is_valid() && token.authority.as_ref() != Some(authority);
        let old =
            self.by_name.iter().filter(|(name, (it, _))| is_old(it) && !name.starts_with(OF_HOME));
        old.map(|(name, _)| name.clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn terms(&self, name: &str) -> Option<TokenTerms> {
        self.by_name.get(name).map(|(token, _)| token.status.terms.clone())
    }
}

fn check(terms: &TokenTerms) -> Result<(), Error> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
    let TokenTerms { name, role, lifetime, node, replaces } = terms;
    node.as_deref().map(check_name).transpose()?;
    let fault = if name.is_empty() || name.len() > LONGEST_NAME || !name.chars().all(in_name) {
        "a token's name is 1 to 64 letters, digits, `.`, `_`, `-` or `@`"
    } else if name.starts_with(OF_HOME) || name == EMBEDDED {
        "`embedded` and names that start with `home-` stand for those who have the state folder"
    } else if *role == Role::Node {
        "a node has a certificate, not a token"
    } else if *role == Role::Join && lifetime.is_none() {
        "a join token must expire"
    } else if lifetime.is_some_and(|lifetime| lifetime.is_zero()) {
        "the token would have expired already"
    } else if *role != Role::Join && (node.is_some() || *replaces) {
        "only a join token has to do with nodes"
    } else {
        return Ok(());
    };
    Err(Error::BadRequest(fault.into()))
}

impl Access {
    pub(super) fn delegate(&self, caller: &Caller) -> Result<Delegation, Error> {
        let tokens = self.tokens.lock();
        let hash =
            tokens.by_name.get(&caller.principal.name).and_then(|(token, _)| token.hash.clone());
        let token_hash = hash.ok_or_else(|| Error::Forbidden("this needs a token".into()))?;
        Ok(Delegation { token_hash, user: caller.identity().user })
    }

    pub async fn create_token(&self, terms: TokenTerms, by: &Caller) -> Result<String, Error> {
        check(&terms)?;
        let text = self.authority().await?.pin().token(&random_token()?);
        let name = terms.name.clone();
        let create = |before: Option<Token>| match before {
            Some(before) if before.is_valid() => Err(Error::BadRequest(format!(
                "a token is named {name} already; revoke it, or choose another name"
            ))),
            _ => Ok(Token::new(terms, &text, by.identity().to_string())),
        };
        self.store.change_access(&name, create).await?;
        self.refresh().await?;
        Ok(text)
    }

    pub async fn revoke_token(&self, name: &str) -> Result<(), Error> {
        if name.starts_with(&self.home_token_prefix()?) {
            return Err(Error::BadRequest(format!(
                "{name} is in this coordinator's state folder; to replace it, delete its file under coordinator/ and restart"
            )));
        }
        let revoke = |before: Option<Token>| {
            let unknown = || format!("no token is named {name}; `insitu token list` shows them");
            let token =
                before.filter(Token::is_valid).ok_or_else(|| Error::BadRequest(unknown()))?;
            Ok::<_, Error>(Token { hash: None, ..token })
        };
        self.store.change_access(name, revoke).await?;
        self.refresh().await
    }

    pub async fn list_tokens(&self) -> Result<Vec<TokenStatus>, Error> {
        self.refresh().await?;
        let tokens = self.tokens.lock();
        let valid = tokens.by_name.values().filter(|(token, _)| token.is_valid());
        let mut listed: Vec<_> = valid.map(|(token, _)| token.status.clone()).collect();
        listed.sort_by(|one, other| one.terms.name.cmp(&other.terms.name));
        Ok(listed)
    }

    /// Each home's tokens have names of their own, as several homes may share one store.
    fn home_token_prefix(&self) -> Result<String, Error> {
        let file = self.home.folder("coordinator")?.join("id");
        if !file.exists() {
            write_private(&file, random_token()?.get(..6).unwrap_or_default())?;
        }
        Ok(format!("{OF_HOME}{}-", read_trimmed(&file)?))
    }

    /// Makes the token in this file valid in place of the one that was there before. If there is
    /// none, or it is for another authority, a new one is written.
    pub(super) async fn adopt_home_token(&self, file: &Path, role: Role) -> Result<(), Error> {
        let authority = self.authority().await?;
        let (pin, previous) = (authority.pin(), authority.previous_pin());
        let is_void = |named: Pin| named != pin && Some(named) != previous;
        if !file.exists() || Pin::in_token(&read_trimmed(file)?).is_some_and(is_void) {
            write_private(file, pin.token(&random_token()?))?;
        }
        let text = read_trimmed(file)?;
        if text.len() < SHORTEST_TOKEN {
            let file = file.display();
            return Err(unusable(format!(
                "{file} is too short to be safe; delete it to get a new one"
            )));
        }
        let name = self.home_token_prefix()? + role.name();
        let terms =
            TokenTerms { name: name.clone(), role, lifetime: None, node: None, replaces: false };
        let token = Token::new(terms, &text, "coordinator".into());
        let adopt = |before: Option<Token>| {
            Ok(before.filter(|before| before.hash == token.hash).unwrap_or(token))
        };
        self.store.change_access(&name, adopt).await.map(drop)
    }
}

fn read_trimmed(file: &Path) -> Result<String, Error> {
    Ok(fs::read_to_string(file).map_err(insitu_state::Error::at(file))?.trim().into())
}
