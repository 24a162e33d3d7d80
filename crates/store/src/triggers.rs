//! The queue of triggers, and what outlasts each of them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use insitu_model::{
    Fate, Notification, NotificationState, OnFail, Run, RunId, Selection, Source, TriggerRecord,
    Webhook,
};
use insitu_proto::v1;
use prost::Message;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, from_str, to_string};
use sqlx::AnyConnection;

use crate::{Error, Store, database::storable, parse_all};

/// How many triggers are remembered, beside those that wait.
const KEPT: i64 = 100_000;

/// By name, a digest or a version for each thing that a watch sees.
pub type Digests = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct QueuedTrigger {
    pub record: TriggerRecord,
    /// Its idempotency key.
    pub key: Option<String>,
    /// Empty for an apply: what differs is worked out when its turn comes.
    pub selection: Selection,
    /// By component, the version that its instances must report.
    pub versions: IndexMap<String, String>,
}

/// A webhook or a command that follows from a run's verdict.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub run: RunId,
    /// Among the run's notifications.
    pub position: usize,
    pub notification: Notification,
    pub action: DeliveryAction,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum DeliveryAction {
    Post(Webhook),
    Execute(OnFail),
}

/// `baseline` and `settlement` are JSON that only the caller reads.
#[derive(Clone)]
pub enum TriggerWrite {
    Applied {
        system: String,
        submission: Vec<u8>,
    },
    Queued(Box<QueuedTrigger>),
    /// Ends the wait of a system's triggers up to `last`, without a run.
    Dismissed {
        system: String,
        last: u64,
        fate: Fate,
        note: String,
    },
    /// A run is about to start, and this is to follow from its verdict.
    Begun {
        system: String,
        settlement: String,
    },
    /// Ends what `Begun` began.
    Settled {
        system: String,
        baseline: String,
        deliveries: Vec<Delivery>,
    },
    Attempted(Box<Delivery>),
    Observed {
        watch: String,
        place: String,
        digests: Digests,
    },
    Unwatched(String),
    /// Forgets the owner's triggers.
    OwnerEnded,
}

impl QueuedTrigger {
    pub fn new(system: &str, source: Source, by: Option<String>) -> Self {
        let record = TriggerRecord {
            id: 0,
            system: system.into(),
            source,
            by: by.map(|by| by.chars().take(200).collect()),
            at: insitu_state::now_ms(),
            changes: Vec::new(),
            fate: Fate::Waiting,
            run: None,
            note: None,
        };
        Self { record, key: None, selection: Selection::default(), versions: IndexMap::new() }
    }

    /// The components whose canaries it asks about.
    pub fn canaries(&self) -> &[String] {
        match self.record.source {
            Source::Flagger | Source::Argo => &self.selection.changed,
            _ => &[],
        }
    }
}

impl Delivery {
    pub fn is_pending(&self) -> bool {
        self.notification.state == NotificationState::Pending
    }
}

type Row = (String, Option<String>, Option<i64>, Option<String>);

fn read_request((request, fate, run, note): Row) -> Result<QueuedTrigger, Error> {
    let mut request: QueuedTrigger = from_str(&request)?;
    request.record.fate = fate.as_deref().map_or(Ok(Fate::Waiting), from_str)?;
    (request.record.run, request.record.note) = (run.map(RunId), note);
    Ok(request)
}

impl Store {
    /// Each with the name of its system.
    pub async fn applied(&self) -> Result<Vec<(String, v1::Submission)>, Error> {
        let select = sqlx::query_as("SELECT system, submission FROM applied");
        let rows: Vec<(String, Vec<u8>)> = select.fetch_all(&self.pool).await?;
        rows.into_iter().map(|(name, row)| Ok((name, v1::Submission::decode(&row[..])?))).collect()
    }

    pub async fn applied_as(&self, system: &str) -> Result<Option<v1::Submission>, Error> {
        let select = sqlx::query_scalar("SELECT submission FROM applied WHERE system = $1");
        let row: Option<Vec<u8>> = select.bind(system).fetch_optional(&self.pool).await?;
        Ok(row.map(|row| v1::Submission::decode(&row[..])).transpose()?)
    }

    pub async fn baseline<T: DeserializeOwned + Default>(&self, system: &str) -> Result<T, Error> {
        let select = sqlx::query_scalar("SELECT standing FROM standings WHERE system = $1");
        Ok(parse_all(select.bind(system).fetch_all(&self.pool).await?)?.pop().unwrap_or_default())
    }

    /// Newest first.
    pub async fn triggers(&self, newest: u64, limit: u32) -> Result<Vec<QueuedTrigger>, Error> {
        let select = "SELECT request, fate, run, note FROM triggers
                      WHERE owner = $1 AND id <= $2 ORDER BY id DESC LIMIT $3";
        let query =
            sqlx::query_as(select).bind(&self.owner).bind(number(newest)).bind(i64::from(limit));
        query.fetch_all(&self.pool).await?.into_iter().map(read_request).collect()
    }

    pub async fn waiting_triggers(&self) -> Result<Vec<QueuedTrigger>, Error> {
        let select = "SELECT request, fate, run, note FROM triggers
                      WHERE owner = $1 AND fate IS NULL ORDER BY id";
        let rows = sqlx::query_as(select).bind(&self.owner).fetch_all(&self.pool).await?;
        rows.into_iter().map(read_request).collect()
    }

    pub async fn trigger_with_key(
        &self,
        system: &str,
        key: &str,
    ) -> Result<Option<QueuedTrigger>, Error> {
        let select = "SELECT request, fate, run, note FROM triggers
                      WHERE idempotency_key = $1 AND system = $2 ORDER BY id DESC LIMIT 1";
        let query = sqlx::query_as(select).bind(storable(key)).bind(system);
        query.fetch_optional(&self.pool).await?.map(read_request).transpose()
    }

    pub async fn last_trigger_from(
        &self,
        system: &str,
        source: Source,
    ) -> Result<Option<QueuedTrigger>, Error> {
        let select = "SELECT request, fate, run, note FROM triggers
                      WHERE system = $1 AND source = $2 ORDER BY id DESC LIMIT 1";
        let query = sqlx::query_as(select).bind(system).bind(source.to_string());
        query.fetch_optional(&self.pool).await?.map(read_request).transpose()
    }

    pub async fn settlements<T: DeserializeOwned>(&self) -> Result<Vec<T>, Error> {
        let select = sqlx::query_scalar("SELECT terms FROM retests WHERE owner = $1");
        parse_all(select.bind(&self.owner).fetch_all(&self.pool).await?)
    }

    pub async fn deliveries(&self) -> Result<Vec<Delivery>, Error> {
        let select = sqlx::query_scalar("SELECT delivery FROM deliveries WHERE owner = $1");
        parse_all(select.bind(&self.owner).fetch_all(&self.pool).await?)
    }

    /// (watch, place, digests).
    pub async fn observations(&self) -> Result<Vec<(String, String, Digests)>, Error> {
        let select = sqlx::query_as("SELECT watch, place, parts FROM sights");
        let rows: Vec<(String, String, String)> = select.fetch_all(&self.pool).await?;
        rows.into_iter()
            .map(|(watch, place, parts)| Ok((watch, place, from_str(&parts)?)))
            .collect()
    }
}

fn number(id: u64) -> i64 {
    i64::try_from(id).unwrap_or(i64::MAX)
}

/// Called in the transaction that makes the run, so that no crash can give a trigger two runs.
pub(crate) async fn claim(
    store: &mut AnyConnection,
    owner: &str,
    id: i64,
    run: &Run,
) -> Result<(), Error> {
    let Some(trigger) = &run.trigger else { return Ok(()) };
    end_wait(store, (owner, &run.system, trigger.last), Fate::Merged, Some(id), None).await
}

async fn end_wait(
    store: &mut AnyConnection,
    (owner, system, last): (&str, &str, u64),
    fate: Fate,
    run: Option<i64>,
    note: Option<&str>,
) -> Result<(), Error> {
    let update = "UPDATE triggers SET fate = $1, run = $2, note = $3
                  WHERE owner = $4 AND system = $5 AND id <= $6 AND fate IS NULL";
    let query = sqlx::query(update).bind(to_string(&fate)?).bind(run).bind(note.map(storable));
    query.bind(owner).bind(system).bind(number(last)).execute(store).await?;
    Ok(())
}

pub(crate) async fn write(
    store: &mut AnyConnection,
    owner: &str,
    write: &TriggerWrite,
) -> Result<(), Error> {
    let query = match write {
        TriggerWrite::Applied { system, submission } => sqlx::query(
            "INSERT INTO applied (system, submission) VALUES ($1, $2)
             ON CONFLICT (system) DO UPDATE SET submission = excluded.submission",
        )
        .bind(system)
        .bind(submission),
        TriggerWrite::Queued(request) => return add(store, owner, request).await,
        TriggerWrite::Dismissed { system, last, fate, note } => {
            return end_wait(store, (owner, system, *last), *fate, None, Some(note)).await;
        }
        TriggerWrite::Begun { system, settlement } => sqlx::query(
            "INSERT INTO retests (owner, system, terms) VALUES ($1, $2, $3)
             ON CONFLICT (owner, system) DO UPDATE SET terms = excluded.terms",
        )
        .bind(owner)
        .bind(system)
        .bind(settlement),
        TriggerWrite::Settled { system, baseline, deliveries } => {
            let delete = sqlx::query("DELETE FROM retests WHERE owner = $1 AND system = $2");
            delete.bind(owner).bind(system).execute(&mut *store).await?;
            for delivery in deliveries {
                note_delivery(store, owner, delivery).await?;
            }
            sqlx::query(
                "INSERT INTO standings (system, standing) VALUES ($1, $2)
                 ON CONFLICT (system) DO UPDATE SET standing = excluded.standing",
            )
            .bind(system)
            .bind(baseline)
        }
        TriggerWrite::Attempted(delivery) => return note_delivery(store, owner, delivery).await,
        TriggerWrite::Observed { watch, place, digests } => sqlx::query(
            "INSERT INTO sights (watch, place, parts) VALUES ($1, $2, $3)
             ON CONFLICT (watch, place) DO UPDATE SET parts = excluded.parts",
        )
        .bind(watch)
        .bind(place)
        .bind(to_string(digests)?),
        TriggerWrite::Unwatched(watch) => {
            sqlx::query("DELETE FROM sights WHERE watch = $1").bind(watch)
        }
        TriggerWrite::OwnerEnded => {
            sqlx::query("DELETE FROM triggers WHERE owner = $1").bind(owner)
        }
    };
    query.execute(store).await?;
    Ok(())
}

async fn add(store: &mut AnyConnection, owner: &str, request: &QueuedTrigger) -> Result<(), Error> {
    let (record, id) = (&request.record, number(request.record.id));
    let fate = (record.fate != Fate::Waiting).then(|| to_string(&record.fate)).transpose()?;
    let insert =
        "INSERT INTO triggers (owner, id, system, source, idempotency_key, request, fate, note)
                  VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    let query = sqlx::query(insert).bind(owner).bind(id).bind(&record.system);
    let query = query
        .bind(record.source.to_string())
        .bind(request.key.as_deref().map(storable))
        .bind(to_string(request)?);
    query.bind(fate).bind(record.note.as_deref().map(storable)).execute(&mut *store).await?;
    if id % 1000 == 0 {
        let delete = "DELETE FROM triggers WHERE owner = $1 AND id <= $2 AND fate IS NOT NULL";
        sqlx::query(delete).bind(owner).bind(id - KEPT).execute(store).await?;
    }
    Ok(())
}

/// Keeps the delivery while it is pending, and copies its record into its run.
async fn note_delivery(
    store: &mut AnyConnection,
    owner: &str,
    delivery: &Delivery,
) -> Result<(), Error> {
    let (run, position) = (delivery.run.0, delivery.position as i64);
    let delete = sqlx::query("DELETE FROM deliveries WHERE run = $1 AND position = $2");
    delete.bind(run).bind(position).execute(&mut *store).await?;
    if delivery.is_pending() {
        let insert =
            "INSERT INTO deliveries (owner, run, position, delivery) VALUES ($1, $2, $3, $4)";
        let query = sqlx::query(insert).bind(owner).bind(run).bind(position);
        query.bind(to_string(delivery)?).execute(&mut *store).await?;
    }
    let select = sqlx::query_scalar("SELECT run FROM runs WHERE id = $1").bind(run);
    let Some(mut whole) = parse_all::<Value>(select.fetch_all(&mut *store).await?)?.pop() else {
        return Ok(());
    };
    if let Some(Value::Array(all)) = whole.pointer_mut("/trigger/notifications") {
        let notification = serde_json::to_value(&delivery.notification)?;
        match all.get_mut(delivery.position) {
            Some(slot) => *slot = notification,
            None => all.push(notification),
        }
    }
    let update = sqlx::query("UPDATE runs SET run = $1 WHERE id = $2");
    update.bind(whole.to_string()).bind(run).execute(store).await?;
    Ok(())
}
