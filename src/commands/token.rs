use clap::Subcommand;
use insitu_model::Period;
use insitu_proto::{
    access::{Identity, Role, TokenStatus, TokenTerms},
    v1::{Empty, Json, TokenName},
};
use serde_json::json;

use super::Global;
use crate::{
    connect::Connection,
    exit::Exit,
    process::Finished,
    report::{self, access},
};

#[derive(Subcommand)]
pub enum Action {
    /// Make a token for a person or a pipeline. It is printed once, and only its hash is kept
    Create {
        /// Names it in the audit log
        name: String,
        /// viewer reads, trigger also retests what is applied, operator also runs, applies,
        /// approves and stops, admin also manages access
        #[arg(long)]
        role: Role,
        /// How long it lasts, such as 30d. Without this, until it is revoked
        #[arg(long, value_name = "TIME")]
        expires: Option<Period>,
    },
    /// Make a token with which agents get their certificates
    Join {
        /// Only this node may use it
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// It may take over a node that has joined already, such as one that lost its disk
        #[arg(long)]
        replace: bool,
        /// How long it lasts
        #[arg(long, value_name = "TIME", default_value = "1h")]
        expires: Period,
    },
    /// List the valid tokens
    List,
    /// End a token, and the streams that it has open
    Revoke { name: String },
    /// Show the name and role of the token in use
    Check,
}

pub async fn execute(action: Action, global: &Global) -> Finished {
    let connection = Connection::open(global).await?;
    let mut service = connection.link.access();
    let terms = match action {
        Action::Create { name, role, expires } => {
            TokenTerms { name, role, lifetime: expires, node: None, replaces: false }
        }
        Action::Join { node, replace, expires } => {
            let name = format!("join-{:.8}", insitu_state::random_token()?);
            TokenTerms { name, role: Role::Join, lifetime: Some(expires), node, replaces: replace }
        }
        Action::List => {
            let tokens: Vec<TokenStatus> = service.list_tokens(Empty {}).await?.get_ref().read()?;
            return report::print(global, &tokens, || access::tokens(&tokens)).map(|()| Exit::Pass);
        }
        Action::Revoke { name } => {
            service.revoke_token(TokenName { name: name.clone() }).await?;
            let summary = || format!("Revoked the token {name}.\n");
            return report::print(global, &json!({ "revoked": name }), summary)
                .map(|()| Exit::Pass);
        }
        Action::Check => {
            let own: Identity = service.who_am_i(Empty {}).await?.get_ref().read()?;
            let summary = || format!("{} has the role {}.\n", own.name, own.role);
            return report::print(global, &own, summary).map(|()| Exit::Pass);
        }
    };
    let token = service.create_token(Json::of(&terms)?).await?.into_inner().token;
    let made = json!({ "name": terms.name, "role": terms.role, "token": token });
    report::print(global, &made, || format!("{token}\n"))?;
    Ok(Exit::Pass)
}
