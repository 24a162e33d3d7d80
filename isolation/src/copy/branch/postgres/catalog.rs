//! The live tables, foreign keys, sequences and materialized views.

use super::{Result, Session, session::literal};

/// Relations whose content is the user's. An extension brings its own, but for those that it marks
/// as configuration, each with a `WHERE` clause for the user's rows. A standby has no content for
/// unlogged ones.
const RELATIONS: &str = "
(select c.oid, c.relkind, c.relispopulated, format('%I.%I', n.nspname, c.relname) as name,
   coalesce(e.extcondition[array_position(e.extconfig, c.oid)], '') as filter
 from pg_class c join pg_namespace n on n.oid = c.relnamespace
   left join pg_depend d on d.classid = 'pg_class'::regclass and d.objid = c.oid and d.deptype = 'e'
   left join pg_extension e on e.oid = d.refobjid
 where n.nspname !~ '^pg_' and n.nspname <> 'information_schema'
   and not (c.relpersistence = 'u' and pg_is_in_recovery())
   and (e.oid is null or c.oid = any(e.extconfig))) r";

const TABLE_COLUMNS: &str = "
oid::int8, name, coalesce(pg_partition_root(oid), oid::regclass)::text,
array(select relid::oid::int8 from pg_partition_ancestors(oid)) || oid::int8, filter,
array_to_string(array(select quote_ident(attname) from pg_attribute
  where attrelid = r.oid and attnum > 0 and not attisdropped and attgenerated = ''
  order by attnum), ', ')";

/// The keys of partitions are left out, as they follow from their table's. Columns are compared by
/// the key's own operator and the parent's collation, so that the parent's index serves.
const FOREIGN_KEYS: &str = "
with source as (
  select c.oid, format('%s%I.%I', case c.relkind when 'p' then '' else 'only ' end,
    n.nspname, c.relname) as name
  from pg_class c join pg_namespace n on n.oid = c.relnamespace where c.relkind in ('r', 'p'))
select k.conrelid::int8, k.confrelid::int8, child.name, parent.name,
  string_agg(format('p.%I operator(%s.%s) c.%I', pa.attname, o.oprnamespace::regnamespace, o.oprname,
    ca.attname) || coalesce(' collate ' || l.collnamespace::regnamespace || '.'
      || quote_ident(l.collname), ''), ' and '),
  string_agg(format('c.%I is not null', ca.attname), ' and '),
  string_agg(format('%I = null', ca.attname), ', ')
    filter (where not ca.attnotnull and ca.attgenerated = '')
from pg_constraint k
  join source child on child.oid = k.conrelid
  join source parent on parent.oid = k.confrelid
  cross join unnest(k.conkey, k.confkey, k.conpfeqop) as pair(child_column, parent_column, equals)
  join pg_attribute ca on ca.attrelid = k.conrelid and ca.attnum = pair.child_column
  join pg_attribute pa on pa.attrelid = k.confrelid and pa.attnum = pair.parent_column
  join pg_operator o on o.oid = pair.equals
  left join pg_collation l on l.oid = pa.attcollation
where k.contype = 'f' and k.conparentid = 0
group by k.oid, k.conrelid, k.confrelid, child.name, parent.name order by k.oid";

const SEQUENCES_AT_ONCE: usize = 200;

/// A table that holds rows itself: an ordinary one or a partition.
#[derive(PartialEq)]
pub(super) struct Table {
    pub oid: i64,
    /// Quoted, with its schema.
    pub name: String,
    /// The name that users know: for a partition, that of the whole table.
    pub label: String,
    /// Itself, and the tables of which it is a partition.
    pub lineage: Vec<i64>,
    /// A `WHERE` clause, or nothing.
    pub filter: String,
    /// The quoted columns that are not generated.
    pub columns: String,
}

/// In its SQL, `c` is the row that refers and `p` the row that it refers to.
pub(super) struct ForeignKey {
    pub child: i64,
    pub parent: i64,
    child_source: String,
    pub parent_source: String,
    pub matches: String,
    is_set: String,
    clear: Option<String>,
}

impl ForeignKey {
    /// A statement that sets the key to null where its parent is missing, if it may be null.
    pub fn cut(&self) -> Option<String> {
        let Self { child_source, parent_source, matches, is_set, .. } = self;
        Some(format!(
            "update {child_source} c set {} where {is_set} \
             and not exists (select from {parent_source} p where {matches})",
            self.clear.as_ref()?
        ))
    }
}

pub(super) async fn tables(session: &mut Session) -> Result<Vec<Table>> {
    let query = format!("select {TABLE_COLUMNS} from {RELATIONS} where relkind = 'r' order by oid");
    let table = |(oid, name, label, lineage, filter, columns)| Table {
        oid,
        name,
        label,
        lineage,
        filter,
        columns,
    };
    Ok(session.rows(query).await?.into_iter().map(table).collect())
}

pub(super) async fn foreign_keys(session: &mut Session) -> Result<Vec<ForeignKey>> {
    let key = |(child, parent, child_source, parent_source, matches, is_set, clear)| ForeignKey {
        child,
        parent,
        child_source,
        parent_source,
        matches,
        is_set,
        clear,
    };
    Ok(session.rows(FOREIGN_KEYS).await?.into_iter().map(key).collect())
}

/// Statements that give each sequence its present value.
pub(super) async fn sequence_values(session: &mut Session) -> Result<Vec<String>> {
    let names = session.texts(format!("select name from {RELATIONS} where relkind = 'S'")).await?;
    let mut statements = Vec::new();
    for names in names.chunks(SEQUENCES_AT_ONCE) {
        let mut reads = Vec::new();
        for name in names {
            let call = "'select setval(%L, %s, %L)'";
            reads.push(format!(
                "select format({call}, {}, last_value, is_called) from {name}",
                literal(name)
            ));
        }
        statements.extend(session.texts(reads.join(" union all ")).await?);
    }
    Ok(statements)
}

pub(super) async fn populated_views(session: &mut Session) -> Result<Vec<String>> {
    let populated = "relkind = 'm' and relispopulated";
    session.texts(format!("select name from {RELATIONS} where {populated} order by oid")).await
}
