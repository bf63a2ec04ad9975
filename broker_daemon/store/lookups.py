"""Reads by key. Each takes microseconds, less than the hop to a thread, so they run on the loop."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import msgspec

from broker_daemon.collector.pages import Saved
from broker_daemon.core.events import Request
from broker_daemon.core.records import (
    Counters,
    GrantRecord,
    History,
    Recall,
    Receipt,
    ReceiptKey,
    Snapshot,
    Which,
)
from broker_daemon.core.sharing import share_parts
from broker_daemon.model import indices
from broker_daemon.model.indices import Indices
from broker_daemon.model.jobs import Item, Job, Launch, Task
from broker_daemon.protocol.agents import Orders
from broker_daemon.protocol.jobs import Offer
from broker_daemon.protocol.peers import FromOrigin
from broker_daemon.store import ads, reservations
from broker_daemon.store.rows import decode_counters, decode_host, decode_job, decode_task, encode
from broker_daemon.store.schema import NOT_ENDED

_CACHED_ATTACHMENTS = 32


class Lookups:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.attachment = lru_cache(_CACHED_ATTACHMENTS)(self._attachment)
        self._items = lru_cache(4)(self._decode_items)

    def snapshot(self) -> Snapshot:
        counters = self.meta("counters")
        jobs = self.database.execute(f"SELECT record FROM jobs WHERE ended_ms = {NOT_ENDED} ORDER BY id")
        tasks = self.database.execute(
            f"SELECT record FROM tasks INDEXED BY unfinished_tasks WHERE ended_ms = {NOT_ENDED}"
        )
        return Snapshot(
            decode_counters(counters) if counters else Counters(),
            [share_parts(decode_job(record)) for (record,) in jobs],
            [decode_task(record) for (record,) in tasks],
            [decode_host(record) for (record,) in self.database.execute("SELECT record FROM hosts")],
            self._ads(),
            self.meta("shares"),
            reservations.unarchived(self.database),
        )

    def history_for(
        self, requests: Sequence[Request], recalls: Callable[[Request, History], list[Recall]]
    ) -> History:
        """All that the core needs from the store for one turn."""
        history = History(receipts=self._receipts([key for each in requests if (key := each.receipt_key)]))
        digests = {
            body.environment
            for request in requests
            if isinstance(body := request.body, Offer) and isinstance(body.environment, str)
        }
        history.attachments = set(filter(self._has_attachment, digests))
        for request in requests:
            if isinstance(request.body, FromOrigin):
                self._recall_grants(history, request.caller.principal.name, request.body)
        read: set[Recall] = set()
        while wanted := {recall for each in requests for recall in recalls(each, history)} - read:
            self._recall(history, wanted)
            read |= wanted
        return history

    def meta(self, key: str) -> bytes | None:
        row = self.database.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def job(self, job_id: int) -> Job | None:
        row = self.database.execute("SELECT record FROM jobs WHERE id = ?", (job_id,)).fetchone()
        return decode_job(row[0]) if row else None

    def task(self, job_id: int, index: int) -> Task | None:
        return next(self.tasks(job_id, ((index, index, 1),)), None)

    def tasks(self, job_id: int, among: Indices | None, which: Which = Which.ALL) -> Iterator[Task]:
        sql = "SELECT position, record FROM tasks WHERE job_id = ? AND position BETWEEN ? AND ?"
        if which is Which.UNSUCCESSFUL:
            sql += " AND state != 'succeeded'"
        for span in among or indices.EVERY_INDEX:
            for index, record in self.database.execute(sql, (job_id, span[0], span[1])).fetchall():
                if indices.contains((span,), index):
                    yield decode_task(record)

    def worst_tasks(self, job_id: int, among: Indices) -> Iterator[Task]:
        """Of each span the first task that failed, or else that was cancelled, or else its first."""
        sql = (
            "SELECT record FROM tasks WHERE job_id = ?1 AND position BETWEEN ?2 AND ?3 "
            "AND (position - ?2) % ?4 = 0 ORDER BY state = 'succeeded', state = 'cancelled', position LIMIT 1"
        )
        for span in among:
            for (record,) in self.database.execute(sql, (job_id, *span)).fetchall():
                yield decode_task(record)

    def _receipts(self, keys: Sequence[ReceiptKey]) -> dict[ReceiptKey, Receipt]:
        if not keys:
            return {}
        rows = self.database.execute(
            "SELECT login, receipts.id, fingerprint, answer, at_ms FROM json_each(?) CROSS JOIN receipts "
            "ON login = json_extract(value, '$[0]') AND receipts.id = json_extract(value, '$[1]')",
            (encode(keys).decode(),),
        )
        return {row[:2]: Receipt(*row[2:]) for row in rows}

    def _recall(self, history: History, recalls: Iterable[Recall]) -> None:
        for job_id, which, among in recalls:
            if job_id not in history.jobs and (job := self.job(job_id)):
                history.jobs[job_id] = job
            if which is not Which.NONE:
                tasks = history.tasks.setdefault(job_id, {})
                tasks.update((task.index, task) for task in self.tasks(job_id, among, which))

    def _recall_grants(self, history: History, site: str, message: FromOrigin) -> None:
        sql = "SELECT job_id, refusal, ending FROM grants WHERE site = ? AND origin_job_id = ? AND number = ?"
        keys = [(site, grant.job_id, grant.number) for grant in message.grants]
        for key in keys + [(site, follow.job_id, follow.number) for follow in message.follows]:
            if row := self.database.execute(sql, key).fetchone():
                record = history.grants[key] = GrantRecord(*row)
                if record.job_id and record.end:
                    self._recall(history, [Recall(record.job_id, Which.ALL)])

    def _has_attachment(self, digest: str) -> bool:
        return bool(self.database.execute("SELECT 1 FROM attachments WHERE digest = ?", (digest,)).fetchone())

    def item(self, digest: str | None, index: int | None) -> Item | None:
        if digest is None or index is None:
            return None
        return msgspec.json.decode(self._items(digest)[index], type=Item)

    def attach(self, message: object) -> None:
        """Add the scripts, environments and items that the core knows only by their digests."""
        if isinstance(message, Orders):
            for start in message.start:
                self._attach(message, start.launch)
                start.item = self.item(start.launch.items, start.index)
        elif isinstance(message, FromOrigin):
            for grant in message.grants:
                self._attach(message, grant.offer)
                job = self.job(grant.job_id) if grant.offer.array else None
                if job and (item := self.item(job.spec.launch.items, int(grant.offer.array or 0))):
                    grant.offer.items = (item,)

    def _attach(self, message: Orders | FromOrigin, launch: Launch | Offer) -> None:
        for digest in (launch.environment, launch.script):
            if isinstance(digest, str):
                message.attachments[digest] = self.attachment(digest)

    def _attachment(self, digest: str) -> msgspec.Raw:
        row = self.database.execute("SELECT content FROM attachments WHERE digest = ?", (digest,)).fetchone()
        return msgspec.Raw(row[0])

    def _decode_items(self, digest: str) -> dict[int, msgspec.Raw]:
        return msgspec.json.decode(self._attachment(digest), type=dict[int, msgspec.Raw])

    def _ads(self) -> Iterator[Saved]:
        yield from ads.loaded(self.database.execute(ads.LOAD))
