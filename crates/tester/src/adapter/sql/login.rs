//! Opens a session with the component's `login`.

use bytes::BytesMut;
use percent_encoding::percent_decode_str;
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
    },
    message::{backend::Message, frontend},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::either::Either;

use super::session::{ServerError, Session, lost};
use crate::{
    adapter::{
        Call,
        connect::{Stream, dial, encrypt_unverified, secure},
    },
    error::StepError,
};

pub async fn open(call: &Call<'_>) -> Result<Session, StepError> {
    let (user, password) = call.login()?;
    let user = user.unwrap_or_else(|| "postgres".into());
    let database = match call.target()?.base_path().strip_prefix('/') {
        Some(name) => percent_decode_str(name).decode_utf8_lossy().into(),
        None => user.clone(),
    };
    let settings = [
        ("user", user.as_str()),
        ("database", &database),
        ("application_name", "insitu"),
        ("client_encoding", "UTF8"),
        ("DateStyle", "ISO"),
    ];
    let mut session = Session::new(connect(call).await?);
    session.send(|out| frontend::startup_message(settings, out)).await?;
    let password = || {
        password.as_deref().map(str::as_bytes).ok_or_else(|| {
            StepError::error(format!(
                "the database asks {user} for a password; give the component \
                 `login: {{ user: NAME, password: \"{{{{ secret.NAME }}}}\" }}`"
            ))
        })
    };
    let refused = |cause| StepError::error(format!("cannot log in to the database: {cause}"));
    let mut scram = None;
    loop {
        match (session.read().await?, &mut scram) {
            (Message::AuthenticationCleartextPassword, _) => {
                let password = password()?;
                session.send(|out| frontend::password_message(password, out)).await?;
            }
            (Message::AuthenticationMd5Password(asked), _) => {
                let hash = md5_hash(user.as_bytes(), password()?, asked.salt());
                session.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
            }
            (Message::AuthenticationSasl(_), scram) => {
                let scram =
                    scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                let first = scram.message();
                session
                    .send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, first, out))
                    .await?;
            }
            (Message::AuthenticationSaslContinue(challenge), Some(scram)) => {
                scram.update(challenge.data()).map_err(refused)?;
                session.send(|out| frontend::sasl_response(scram.message(), out)).await?;
            }
            (Message::AuthenticationSaslFinal(proof), Some(scram)) => {
                scram.finish(proof.data()).map_err(refused)?;
            }
            (Message::ErrorResponse(body), _) => return Err(ServerError::read(&body).judge(call)),
            (Message::ReadyForQuery(_), _) => return Ok(session),
            (
                Message::AuthenticationOk
                | Message::ParameterStatus(_)
                | Message::BackendKeyData(_)
                | Message::NoticeResponse(_),
                _,
            ) => {}
            _ => return Err(StepError::error("the database takes no password as a login")),
        }
    }
}

/// Without `tls` settings this does as `psql` does: it takes TLS if offered, and checks nothing.
async fn connect(call: &Call<'_>) -> Result<Stream, StepError> {
    let mut stream = dial(call.target()?).await?;
    if call.is_at_copy() {
        return Ok(Either::Left(stream));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    stream.write_all(&request).await.map_err(lost)?;
    let is_demanded = call.demands_tls();
    match stream.read_u8().await.map_err(lost)? {
        b'S' if is_demanded => secure(stream, None, call).await,
        b'S' => encrypt_unverified(stream, call).await,
        b'N' if is_demanded => Err(StepError::fail("the database offers no TLS")),
        b'N' => Ok(Either::Left(stream)),
        _ => Err(StepError::fail("the answer is not that of PostgreSQL")),
    }
}
