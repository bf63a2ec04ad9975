"""The tables, as numbered migrations. A released migration is never edited; a change adds one."""

import sqlite3
from pathlib import Path

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.store import ads, overview, reservations

DATABASE_NAME = "broker.db"
APPLICATION_ID = 0x42524B52
NOT_ENDED = 2**62  # in `ended_ms`, so that one index range finds what is unfinished or ended lately

# A `record` is the JSON of the model's type. The other columns repeat what queries filter by.
MIGRATIONS = (
    f"""
    CREATE TABLE meta (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL, queue TEXT,
        is_array INTEGER NOT NULL, submitted_ms INTEGER NOT NULL, state TEXT NOT NULL,
        ended_ms INTEGER NOT NULL, record BLOB NOT NULL
    );
    CREATE INDEX jobs_by_end ON jobs (ended_ms);
    CREATE INDEX jobs_by_owner ON jobs (owner);
    CREATE TABLE tasks (
        job_id INTEGER, position INTEGER, state TEXT NOT NULL, ended_ms INTEGER NOT NULL,
        record BLOB NOT NULL, PRIMARY KEY (job_id, position)
    ) WITHOUT ROWID;
    CREATE INDEX unfinished_tasks ON tasks (job_id) WHERE ended_ms = {NOT_ENDED};
    CREATE TABLE charges (
        ended_ms INTEGER, attempt INTEGER, owner TEXT NOT NULL, failed INTEGER NOT NULL,
        seconds REAL NOT NULL, cpus INTEGER NOT NULL, memory_mb INTEGER NOT NULL, gpus INTEGER NOT NULL,
        cpu_s REAL NOT NULL, peak_memory_mb REAL NOT NULL,
        PRIMARY KEY (ended_ms, attempt)
    ) WITHOUT ROWID;
    CREATE TABLE hosts (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE attachments (digest TEXT PRIMARY KEY, content BLOB NOT NULL);
    CREATE TABLE attachment_uses (digest TEXT PRIMARY KEY, last_job_id INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE receipts (
        login TEXT NOT NULL, id TEXT NOT NULL, fingerprint INTEGER NOT NULL, answer BLOB NOT NULL,
        at_ms INTEGER NOT NULL, UNIQUE (login, id)
    );
    CREATE TABLE grants (
        site TEXT, origin_job_id INTEGER, number INTEGER, job_id INTEGER, refusal TEXT, ending BLOB,
        PRIMARY KEY (site, origin_job_id, number)
    ) WITHOUT ROWID;
    CREATE TABLE audit (
        number INTEGER PRIMARY KEY, at_ms INTEGER NOT NULL, admin TEXT NOT NULL, operation TEXT NOT NULL,
        request TEXT NOT NULL
    );
    {ads.SCHEMA}
    {reservations.SCHEMA}
    {overview.SCHEMA}
    """,
    # Listings find their jobs in these indexes alone, however many jobs wait or have ended.
    f"""
    DROP INDEX jobs_by_end;
    CREATE INDEX jobs_by_end ON jobs (ended_ms, id, owner, state, is_array);
    CREATE INDEX unfinished_by_owner ON jobs (owner) WHERE ended_ms = {NOT_ENDED};
    """,
)


def open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(read_only_uri(path), uri=True, isolation_level=None)


def read_only_uri(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro"


def checked_version(database: sqlite3.Connection, path: Path) -> int:
    """Only reads, so a database that is refused stays untouched."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    (application,) = database.execute("PRAGMA application_id").fetchone()
    is_empty = not database.execute("SELECT 1 FROM sqlite_master").fetchone()
    if application != APPLICATION_ID and not is_empty:
        raise BrokerError(f"{path} is not a broker's database.", Code.FAILED)
    if version > len(MIGRATIONS):
        raise BrokerError(
            f"{path} has format {version}, from a newer broker; this one reads up to {len(MIGRATIONS)}. "
            "Upgrade the broker, or restore an older backup.",
            Code.FAILED,
        )
    return int(version)


def prepare(database: sqlite3.Connection, path: Path) -> None:
    """Make a connection durable, and bring its tables up to date."""
    version = checked_version(database, path)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")
    database.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        database.executescript(f"BEGIN; {script} {marks} COMMIT;")
