//! Proposes the copy that takes a writing test in a service's place.

use insitu_config::yaml::scalar;
use insitu_model::StoreKind;

use super::service::Service;
use crate::draft::DraftComponent;

/// `is_called` says whether another service depends on it.
pub fn propose(service: &Service<'_>, project: &str, is_called: bool, part: &mut DraftComponent) {
    let store = part.address.as_ref().and_then(|it| StoreKind::at(&it.parse().ok()?));
    match (&mut part.address, store) {
        (Some(address), Some(StoreKind::Postgres)) => {
            let user = name_in(service, "POSTGRES_USER");
            if let Some(database) = name_in(service, "POSTGRES_DB").or(user) {
                *address += &format!("/{database}");
            }
            part.isolation.extend(login(service, user));
            part.isolation.push("duplicate: branch".into());
        }
        (_, Some(_)) => part.isolation.push("duplicate: branch".into()),
        (Some(_), None) => part.isolation.push("duplicate: twin".into()),
        (None, _) if is_called => part.notes.push(format!(
            "For tests that write, publish its port on 127.0.0.1, and add `address` and `duplicate: {}`.",
            if has_store_image(service) { "branch" } else { "twin" }
        )),
        (None, _) => {
            let container = scalar(&service.container(project));
            part.isolation.push(format!("duplicate: {{ twin: {{ container: {container} }} }}"));
            part.notes.push("If it takes jobs from a queue, list that under `consumes`.".into());
        }
    }
}

/// The value of a setting of PostgreSQL's image, if that is a plain name.
fn name_in<'a>(service: &'a Service<'_>, setting: &str) -> Option<&'a str> {
    let name = service.environment.get(setting).filter(|value| !value.is_secret)?.text()?;
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    (is_plain && !name.is_empty()).then_some(name)
}

fn login(service: &Service<'_>, user: Option<&str>) -> Option<String> {
    let prefix = service.name.to_uppercase().replace(['-', '.'], "_");
    let has_password = service.environment.keys().any(|it| it.starts_with("POSTGRES_PASSWORD"));
    let password =
        has_password.then(|| format!("password: \"{{{{ secret.{prefix}_PASSWORD }}}}\""));
    let keys: Vec<_> =
        user.map(|user| format!("user: {}", scalar(user))).into_iter().chain(password).collect();
    (!keys.is_empty()).then(|| format!("login: {{ {} }}", keys.join(", ")))
}

fn has_store_image(service: &Service<'_>) -> bool {
    let image = service.node.text_at("image").and_then(|it| it.rsplit('/').next());
    image
        .and_then(|it| it.split([':', '@']).next())
        .is_some_and(|it| ["postgres", "redis"].contains(&it))
}
