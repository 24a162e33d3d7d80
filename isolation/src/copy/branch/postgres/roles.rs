//! The live roles and their rights to the database, as statements for the branch.

use super::{
    Live, Result, Session,
    session::{identifier, literal},
};

const ROLES: &str = "
select format('create role %I ', rolname) || concat_ws(' ',
  case when rolcanlogin then 'login' end, case when rolsuper then 'superuser' end,
  case when not rolinherit then 'noinherit' end, case when rolcreaterole then 'createrole' end,
  case when rolcreatedb then 'createdb' end, case when rolbypassrls then 'bypassrls' end,
  'valid until ' || quote_literal(rolvaliduntil))
from pg_roles where rolname !~ '^pg_'";

const MEMBERS: &str = "
select format('grant %s to %s', roleid::regrole, member::regrole) || case
  when to_jsonb(m) ? 'set_option' then format(' with admin %s, inherit %s, set %s',
    admin_option::text, to_jsonb(m) ->> 'inherit_option', to_jsonb(m) ->> 'set_option')
  when admin_option then ' with admin option' else '' end
from pg_auth_members m where pg_get_userbyid(member) !~ '^pg_'";

const OWNER: &str = "
select format('alter database %I owner to %s', datname, datdba::regrole)
  || case when datacl is null then '' else format('; revoke all on database %I from public', datname) end
from pg_database where datname = current_database()";

const RIGHTS: &str = "
select format('grant %s on database %I to %s', privilege_type, datname,
  case grantee when 0 then 'public' else grantee::regrole::text end)
from pg_database, aclexplode(datacl) where datname = current_database()";

/// Written to the catalog as they are, since `ALTER ROLE ... SET` would quote lists again.
const SETTINGS: &str = "
select format('insert into pg_db_role_setting values (%s, %s, %L)',
  case setdatabase when 0 then '0'
    else '(select oid from pg_database where datname = current_database())' end,
  case setrole when 0 then '0' else format('%L::regrole', setrole::regrole) end,
  array_agg(setting))
from pg_db_role_setting, unnest(setconfig) setting
where setdatabase in (0, (select oid from pg_database where datname = current_database()))
  and split_part(setting, '=', 1) !~ 'tablespace|preload_libraries|^log_'
group by setdatabase, setrole";

const HASHES: &str =
    "select rolname::text, rolpassword from pg_authid where rolpassword is not null";

pub(super) struct Roles {
    /// For when the database exists.
    pub create: Vec<String>,
    /// For when it is filled: a role's timeout or search path would disturb that.
    pub configure: Vec<String>,
    with_password: Vec<String>,
}

impl Roles {
    pub async fn read(session: &mut Session, live: &Live) -> Result<Self> {
        let passwords: Vec<(String, String)> = match &live.password {
            // A server that asked for no password may ask services for none either.
            None => Vec::new(),
            Some(_) if session.holds("has_table_privilege('pg_authid', 'select')").await? => {
                session.rows(HASHES).await?
            }
            Some(password) => vec![(live.user.clone(), password.clone())],
        };
        let mut create = Vec::new();
        for query in [ROLES, MEMBERS, OWNER, RIGHTS] {
            create.extend(session.texts(query).await?);
        }
        create.extend(passwords.iter().map(|(role, password)| {
            format!("alter role {} password {}", identifier(role), literal(password))
        }));
        let with_password = passwords.into_iter().map(|(role, _)| role).collect();
        Ok(Self { create, configure: session.texts(SETTINGS).await?, with_password })
    }

    /// The text of `pg_hba.conf`. A role whose password is unknown gets in with any: only the agent's
    /// own user can reach the socket. The method `md5` also takes SCRAM.
    pub fn authentication(&self) -> String {
        let known = self.with_password.iter().filter(|role| !role.contains(char::is_control));
        let lines: String =
            known.map(|role| format!("local all {} md5\n", identifier(role))).collect();
        lines + "local all all trust\n"
    }
}
