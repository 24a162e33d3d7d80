//! Chooses the rows to copy: the first of each table, those that `where` names, and all that these
//! refer to. Every query is bounded by a limit or goes through an index, but for the user's own.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    convert::Infallible,
};

use insitu_model::{Branch, Template, some_of};

use super::{
    BranchError, MOST_NAMES, Result, Session,
    catalog::{self, ForeignKey, Table},
    session::{identifier, literal},
};

const MOST_MATCHES: usize = 1_000_000;
/// References are followed this far whatever they add. Only chains of rows go further.
const FREE_DEPTH: usize = 16;

/// Rows by the oid of their table. A row is named by its `ctid`, which is constant in a snapshot.
type Rows = BTreeMap<i64, HashSet<String>>;

#[derive(Default)]
pub(super) struct Sample {
    rows: Rows,
    /// The tables that have more rows than were taken at first.
    partial: HashSet<i64>,
    /// Statements that clear the references which were not followed, with their tables' labels.
    pub cuts: BTreeMap<String, String>,
}

impl Sample {
    pub async fn choose(
        session: &mut Session,
        tables: &[Table],
        settings: &Branch,
    ) -> Result<Self> {
        let mut sample = Self::default();
        let mut by_label = BTreeMap::<&str, Vec<&Table>>::new();
        for table in tables {
            by_label.entry(&table.label).or_default().push(table);
        }
        for partitions in by_label.values() {
            sample.take_first(session, partitions, settings.rows()).await?;
        }
        for (name, condition) in &settings.conditions {
            let found = matching(session, tables, name, condition).await?;
            sample.add(found, &mut Rows::new());
        }
        session.run("set local enable_seqscan = off").await?;
        sample.follow_references(session, tables, settings.rows()).await?;
        Ok(sample)
    }

    /// A condition for the chosen rows of a table `c`. Absent if there are none.
    pub fn rows_of(&self, table: &Table) -> Option<String> {
        self.rows.get(&table.oid).filter(|rows| !rows.is_empty()).map(among)
    }

    pub fn omissions(&self, tables: &[Table]) -> Vec<String> {
        let partial = tables.iter().filter(|table| self.partial.contains(&table.oid));
        let partial: BTreeSet<_> = partial.map(|table| &table.label).collect();
        let cut: BTreeSet<_> = self.cuts.values().collect();
        let sampled = (!partial.is_empty()).then(|| {
            format!("sampled {} (`rows` and `where` take more)", some_of(partial, MOST_NAMES))
        });
        let cut = (!cut.is_empty())
            .then(|| format!("ends long chains of rows in {} with null", some_of(cut, MOST_NAMES)));
        sampled.into_iter().chain(cut).collect()
    }

    /// The partitions of a large table share its limit evenly.
    async fn take_first(
        &mut self,
        session: &mut Session,
        partitions: &[&Table],
        limit: usize,
    ) -> Result<()> {
        let even_share = limit.div_ceil(partitions.len());
        let (mut found, mut total) = (Vec::new(), 0);
        for table in partitions {
            // One more than can be taken shows whether that is all.
            let most = limit.saturating_sub(total).max(even_share) + 1;
            let Table { name, filter, .. } = table;
            let query = format!("select ctid::text from only {name} {filter} limit {most}");
            let rows = session.texts(query).await?;
            total += rows.len();
            found.push((table.oid, rows));
        }
        for (oid, mut rows) in found {
            if total > limit && rows.len() > even_share {
                rows.truncate(even_share);
                self.partial.insert(oid);
            }
            self.rows.insert(oid, rows.into_iter().collect());
        }
        Ok(())
    }

    /// Also puts those that were not yet chosen into `new`.
    fn add(&mut self, found: Vec<(i64, String)>, new: &mut Rows) {
        for (oid, row) in found {
            if self.rows.get_mut(&oid).is_some_and(|rows| rows.insert(row.clone())) {
                new.entry(oid).or_default().insert(row);
            }
        }
    }

    /// Rows that refer to each other can lead through a whole table. Past a bound, only keys that
    /// cannot be null are followed, and past twice that bound it gives up.
    async fn follow_references(
        &mut self,
        session: &mut Session,
        tables: &[Table],
        limit: usize,
    ) -> Result<()> {
        let partial = tables.iter().filter(|table| self.partial.contains(&table.oid));
        let partial: HashSet<i64> = partial.flat_map(|table| table.lineage.clone()).collect();
        let mut keys = catalog::foreign_keys(session).await?;
        keys.retain(|key| partial.contains(&key.parent));

        let (most_depth, most_added) = ((limit / 10).max(100), (limit * 10).max(1000));
        let (mut pending, mut depth, mut added) = (self.rows.clone(), 0, 0);
        while !pending.is_empty() {
            let excess = (depth / most_depth).max(added / most_added);
            let mut new = Rows::new();
            for table in tables {
                let Some(rows) = pending.get(&table.oid).filter(|it| !it.is_empty()) else {
                    continue;
                };
                for key in keys.iter().filter(|key| table.lineage.contains(&key.child)) {
                    match key.cut() {
                        Some(cut) if excess >= 1 => {
                            drop(self.cuts.insert(cut, table.label.clone()))
                        }
                        _ if excess >= 2 => {
                            return Err(BranchError::EndlessChain(table.label.clone()));
                        }
                        _ => self.add(session.rows(parents(table, key, rows)).await?, &mut new),
                    }
                }
            }
            depth += 1;
            if depth > FREE_DEPTH {
                added += new.values().map(HashSet::len).sum::<usize>();
            }
            pending = new;
        }
        Ok(())
    }
}

fn among(rows: &HashSet<String>) -> String {
    let rows: Vec<_> = rows.iter().map(|row| format!("\"{row}\"")).collect();
    format!("c.ctid = any({}::tid[])", literal(&format!("{{{}}}", rows.join(","))))
}

/// `OFFSET 0` keeps the planner from a join that reads all of the parent.
fn parents(table: &Table, key: &ForeignKey, rows: &HashSet<String>) -> String {
    let (ForeignKey { parent_source, matches, .. }, name, chosen) = (key, &table.name, among(rows));
    format!(
        "select distinct found.* from only {name} c, lateral (select p.tableoid::int8, p.ctid::text \
         from {parent_source} p where {matches} offset 0) found where {chosen}"
    )
}

async fn matching(
    session: &mut Session,
    tables: &[Table],
    name: &str,
    condition: &Template,
) -> Result<Vec<(i64, String)>> {
    let failed = |error| match error {
        BranchError::Unreadable(cause) => BranchError::Condition { table: name.into(), cause },
        other => other,
    };
    // The name as it is spelt, or else as SQL reads it.
    let (exact, as_sql) = (literal(&identifier(name)), literal(name));
    let query = format!(
        "select oid::int8, oid::regclass::text from pg_class \
         where oid = coalesce(to_regclass({exact}), to_regclass({as_sql}))"
    );
    let found = session.rows::<(i64, String)>(query).await.map_err(failed)?.pop();
    let found = found.filter(|(oid, _)| tables.iter().any(|table| table.lineage.contains(oid)));
    let (_, table) = found.ok_or_else(|| BranchError::NoSuchTable(name.into()))?;

    let quote = |value: &str, sql: &mut String| sql.push_str(&literal(value));
    let Ok(condition) = condition.render_with(|_| Ok::<_, Infallible>(String::new()), quote);
    let query = format!(
        "select tableoid::int8, ctid::text from {table} where (\n{condition}\n) limit {}",
        MOST_MATCHES + 1
    );
    let rows = session.rows(query).await.map_err(failed)?;
    if rows.len() > MOST_MATCHES {
        return Err(BranchError::TooLarge(format!("over {MOST_MATCHES} rows of {table} match")));
    }
    Ok(rows)
}
