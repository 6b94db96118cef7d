//! The SQL of the decision store: one blocking connection, with the time passed in.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use super::{Error, Memory, Settings};
use crate::router::conversation::Key;
use crate::router::record::Outcome;
use crate::router::select::{Observed, Tallies, Tally};

/// The schema that this build writes, and the newest that it reads.
pub const VERSION: i64 = 1;
/// "LAYD": tells a decision store from any other SQLite file.
const APPLICATION_ID: i64 = 0x4c41_5944;
/// How long to wait for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// Callers name the kinds of work, so the pairs of model and kind need a bound too.
const MAX_TALLIES: i64 = 10_000;

/// One change to the store.
#[derive(Debug)]
pub enum Write {
    /// A line of the log.
    Record(String),
    /// Who answered what.
    Memory(Key, Memory),
    /// An outcome that selection learns from.
    Tally(Outcome),
}

/// An open decision store.
#[derive(Debug)]
pub struct Database {
    connection: Connection,
    max_records: i64,
    remember_ms: i64,
}

/// Whether the file already holds a store, and not nothing. Anything else is an error.
fn is_store(connection: &Connection) -> Result<bool, Error> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match connection.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?, row.get::<_, i64>(2)?)))? {
        (_, version, _) if version > VERSION => Err(Error::Newer(version)),
        (APPLICATION_ID, VERSION, _) => Ok(true),
        (0, 0, 0) => Ok(false),
        _ => Err(Error::Foreign),
    }
}

/// Turns on write-ahead logging. SQLite does not wait for this lock, so two first starts may collide.
fn use_wal(connection: &Connection) -> rusqlite::Result<()> {
    const PAUSE: Duration = Duration::from_millis(10);
    let mut waited = Duration::ZERO;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && waited < BUSY_TIMEOUT =>
            {
                std::thread::sleep(PAUSE);
                waited += PAUSE;
            }
            result => return result,
        }
    }
}

impl Database {
    /// Opens the store at `path`, creating it if need be. A file that is not ours to use is left as it was.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self, Error> {
        if let Some(folder) = path.parent() {
            let mut builder = std::fs::DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(folder)?;
        }
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        let exists = is_store(&connection)?;
        use_wal(&connection)?;
        // With write-ahead logging this survives the death of the process; a power cut may cost the last writes.
        connection.pragma_update(None, "synchronous", "NORMAL")?;
        connection.pragma_update(None, "journal_size_limit", 8 << 20)?;
        if !exists {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if !is_store(&transaction)? {
                transaction.execute_batch(include_str!("schema.sql"))?;
                transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
                transaction.pragma_update(None, "user_version", VERSION)?;
            }
            transaction.commit()?;
        }
        Ok(Self { connection, max_records: settings.max_records.into(), remember_ms: settings.remember_ms() })
    }

    /// Applies all of `writes` or none, and drops what is now past the bounds.
    pub fn write(&mut self, writes: &[Write], now_ms: i64) -> Result<(), Error> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let run =
            |sql: &str, params: &[&dyn rusqlite::ToSql]| transaction.prepare_cached(sql)?.execute(params);
        for write in writes {
            match write {
                Write::Record(body) => run("INSERT INTO records (body) VALUES (?1)", params![body])?,
                Write::Memory(key, Memory { at_ms, model, decision, kind }) => run(
                    "INSERT OR REPLACE INTO memories (key, at_ms, model, decision, kind) VALUES (?1, ?2, ?3, ?4, ?5)",
                    params![key, at_ms, model, decision, kind],
                )?,
                Write::Tally(Outcome { model, kind, passed, cost, seconds, .. }) => run(
                    "INSERT INTO tallies VALUES (?1, ifnull(?2, ''), ?3,
                        ?4 IS NOT NULL, ifnull(?4, 0), ?5 IS NOT NULL, ifnull(?5, 0), ?6 IS NOT NULL, ifnull(?6, 0))
                     ON CONFLICT DO UPDATE SET at_ms = excluded.at_ms,
                        runs = runs + excluded.runs, passes = passes + excluded.passes,
                        costs = costs + excluded.costs, cost_sum = cost_sum + excluded.cost_sum,
                        timings = timings + excluded.timings, seconds_sum = seconds_sum + excluded.seconds_sum",
                    params![model, kind, now_ms, passed, cost, seconds],
                )?,
            };
        }
        run(
            "DELETE FROM records WHERE seq <= (SELECT max(seq) FROM records) - ?1",
            params![self.max_records],
        )?;
        run(
            "DELETE FROM memories WHERE seq <= (SELECT max(seq) FROM memories) - ?1",
            params![self.max_records],
        )?;
        run("DELETE FROM memories WHERE at_ms < ?1", params![now_ms.saturating_sub(self.remember_ms)])?;
        if writes.iter().any(|write| matches!(write, Write::Tally(_))) {
            let stale = "DELETE FROM tallies WHERE rowid IN (SELECT rowid FROM tallies ORDER BY at_ms DESC LIMIT -1 OFFSET ?1)";
            run(stale, params![MAX_TALLIES])?;
        }
        Ok(transaction.commit()?)
    }

    /// What is remembered under `key`, however old.
    pub fn memory(&self, key: &Key) -> Result<Option<Memory>, Error> {
        let mut query = self
            .connection
            .prepare_cached("SELECT at_ms, model, decision, kind FROM memories WHERE key = ?1")?;
        let memory = query.query_row([key], |row| {
            Ok(Memory { at_ms: row.get(0)?, model: row.get(1)?, decision: row.get(2)?, kind: row.get(3)? })
        });
        Ok(memory.optional()?)
    }

    /// Each model's outcomes on this kind of work and on work of no stated kind; with no kind, on all work.
    pub fn tallies(&self, kind: Option<&str>) -> Result<Tallies, Error> {
        let mut query = self.connection.prepare_cached(
            "SELECT model, total(runs), total(passes), total(costs), total(cost_sum), total(timings), total(seconds_sum)
             FROM tallies WHERE ?1 IS NULL OR kind IN (?1, '') GROUP BY model",
        )?;
        let rows = query.query_map([kind], |row| {
            let observed = |at: usize| {
                rusqlite::Result::<_>::Ok(Observed { count: row.get(at)?, sum: row.get(at + 1)? })
            };
            Ok((row.get(0)?, Tally { passes: observed(1)?, cost: observed(3)?, seconds: observed(5)? }))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Hands each record's JSON to `visit`, oldest first.
    pub fn each_record<E: From<Error>>(&self, mut visit: impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        let mut query =
            self.connection.prepare("SELECT body FROM records ORDER BY seq").map_err(Error::from)?;
        for body in query.query_map([], |row| row.get::<_, String>(0)).map_err(Error::from)? {
            visit(&body.map_err(Error::from)?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(settings: Settings) -> (tempfile::TempDir, Database) {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::open(&folder.path().join("store"), &settings).unwrap();
        (folder, database)
    }

    fn records(database: &Database) -> Vec<String> {
        let mut all = Vec::new();
        let keep = |body: &str| {
            all.push(body.to_owned());
            Ok::<_, Error>(())
        };
        database.each_record(keep).unwrap();
        all
    }

    fn memory(key: u8, at_ms: i64) -> Write {
        Write::Memory([key; 32], Memory { at_ms, model: "m".into(), decision: None, kind: None })
    }

    #[test]
    fn the_oldest_records_and_memories_go_first_and_the_file_stops_growing() {
        let (_folder, mut database) = open(Settings { max_records: 3, ..Settings::default() });
        let mut pages = Vec::new();
        for n in 0..200 {
            database.write(&[Write::Record(format!("{n:2000}")), memory(n, 0)], 0).unwrap();
            pages.push(
                database
                    .connection
                    .pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))
                    .unwrap(),
            );
        }
        assert_eq!(
            records(&database).iter().map(|body| body.trim()).collect::<Vec<_>>(),
            ["197", "198", "199"]
        );
        assert_eq!([196, 197].map(|key| database.memory(&[key; 32]).unwrap().is_some()), [false, true]);
        assert_eq!(pages[50], pages[199]);
    }

    #[test]
    fn memories_expire() {
        let (_folder, mut database) =
            open(Settings { remember: Duration::from_secs(60), ..Settings::default() });
        database.write(&[memory(1, 0), memory(2, 1000)], 60_500).unwrap();
        assert_eq!([1, 2].map(|key| database.memory(&[key; 32]).unwrap().is_some()), [false, true]);
    }

    #[test]
    fn tallies_are_kept_for_each_kind() {
        let (_folder, mut database) = open(Settings::default());
        let tally = |kind: Option<&str>, passed, cost| {
            Write::Tally(Outcome {
                model: "m".into(),
                kind: kind.map(Into::into),
                passed,
                cost,
                ..Outcome::default()
            })
        };
        let code = Some("code");
        let writes = [
            tally(code, Some(true), None),
            tally(code, None, Some(0.5)),
            tally(None, Some(false), None),
            tally(Some("chat"), Some(true), None),
        ];
        database.write(&writes, 0).unwrap();
        let seen = |count, sum| Observed { count, sum };
        let expected = Tally { passes: seen(2.0, 1.0), cost: seen(1.0, 0.5), seconds: seen(0.0, 0.0) };
        assert_eq!(database.tallies(code).unwrap()["m"], expected);
        assert_eq!(database.tallies(None).unwrap()["m"].passes, seen(3.0, 2.0));
    }

    #[test]
    fn writing_resumes_when_a_full_disk_has_room_again() {
        let (_folder, mut database) = open(Settings::default());
        database.connection.pragma_update(None, "max_page_count", 1).unwrap();
        let error = database.write(&[Write::Record("x".repeat(100_000))], 0).unwrap_err();
        assert!(error.to_string().contains("full"), "{error}");
        database.connection.pragma_update(None, "max_page_count", 1000).unwrap();
        database.write(&[Write::Record("after".into())], 0).unwrap();
        assert_eq!(records(&database), ["after"]);
    }

    #[test]
    fn first_starts_that_collide_all_succeed() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Database::open(&folder.path().join("store"), &Settings::default()).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| open().write(&[Write::Record("x".into())], 0).unwrap());
            }
        });
        assert_eq!(records(&open()).len(), 8);
    }

    #[test]
    fn another_programs_database_is_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("theirs");
        Connection::open(&path).unwrap().execute_batch("CREATE TABLE notes (text)").unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(matches!(Database::open(&path, &Settings::default()), Err(Error::Foreign)));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
