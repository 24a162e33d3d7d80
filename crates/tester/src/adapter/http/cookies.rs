//! The cookies that components have set during a test. Each goes back only to its own component,
//! so `Domain` and `Secure` play no part: a copy has another host and no TLS.

use cookie::{Cookie, time::OffsetDateTime};
use http::{
    HeaderMap, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};
use insitu_model::Address;

const MAX_COOKIES: usize = 300;

#[derive(Default)]
pub struct CookieJar(Vec<StoredCookie>);

struct StoredCookie {
    owner: Address,
    path: String,
    name: String,
    value: String,
    expires: Option<OffsetDateTime>,
}

impl CookieJar {
    pub fn keep(&mut self, owner: &Address, asked_path: &str, reply: &HeaderMap) {
        let set = reply.get_all(SET_COOKIE).into_iter();
        for cookie in set.filter_map(|text| Cookie::parse(text.to_str().ok()?).ok()) {
            let folder =
                without_query(asked_path).rsplit_once('/').map_or("", |(folder, _)| folder);
            let path = cookie.path().filter(|path| path.starts_with('/')).unwrap_or(folder);
            let path = path.trim_end_matches('/').to_owned();
            let by_age = cookie.max_age().map(|age| OffsetDateTime::now_utc().saturating_add(age));
            let (name, value) = (cookie.name().to_owned(), cookie.value().to_owned());
            self.0.retain(|old| (&old.owner, &old.path, &old.name) != (owner, &path, &name));
            if self.0.len() == MAX_COOKIES {
                self.0.remove(0);
            }
            let expires = by_age.or(cookie.expires_datetime());
            self.0.push(StoredCookie { owner: owner.clone(), path, name, value, expires });
        }
    }

    /// Joins the step's own cookies and the kept ones of other names into one header.
    pub fn add_to(&self, owner: &Address, path: &str, request: &mut HeaderMap) {
        let own = request.get_all(COOKIE).into_iter().filter_map(|text| text.to_str().ok());
        let mut all: Vec<String> =
            own.flat_map(|text| text.split(';')).map(|one| one.trim().into()).collect();
        let applies = |kept: &&StoredCookie| {
            let rest = without_query(path).strip_prefix(&kept.path);
            kept.owner == *owner
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                && kept.expires.is_none_or(|end| end > OffsetDateTime::now_utc())
                && !all.iter().any(|own| own.split('=').next() == Some(&kept.name))
        };
        let mut kept: Vec<_> = self.0.iter().filter(applies).collect();
        kept.sort_by_key(|kept| std::cmp::Reverse(kept.path.len()));
        all.extend(kept.into_iter().map(|kept| format!("{}={}", kept.name, kept.value)));
        if !all.is_empty()
            && let Ok(joined) = HeaderValue::try_from(all.join("; "))
        {
            request.insert(COOKIE, joined);
        }
    }
}

fn without_query(path: &str) -> &str {
    path.split('?').next().unwrap_or(path)
}
