//! What earlier runs found: marks, and what tests need.

use std::collections::HashMap;

use insitu_model::{Learned, Mark};

use crate::{Error, Store, parse_all, parse_pairs};

impl Store {
    pub async fn marks(&self, system: &str) -> Result<Vec<Mark>, Error> {
        let select = sqlx::query_scalar("SELECT mark FROM marks WHERE system = $1").bind(system);
        parse_all(select.fetch_all(&self.pool).await?)
    }

    /// Removes the marks on this component and on its hops.
    pub async fn clear(&self, system: &str, component: &str) -> Result<Vec<Mark>, Error> {
        let delete = "DELETE FROM marks WHERE system = $1
                      AND (component = $2 OR (hop_end = $2 AND hop_end <> '')) RETURNING mark";
        let delete = sqlx::query_scalar(delete).bind(system).bind(component);
        parse_all(delete.fetch_all(&self.pool).await?)
    }

    /// By test.
    pub async fn learned(&self, system: &str) -> Result<HashMap<String, Learned>, Error> {
        let select = sqlx::query_as("SELECT test, learned FROM learned WHERE system = $1");
        parse_pairs(select.bind(system).fetch_all(&self.pool).await?)
    }
}
