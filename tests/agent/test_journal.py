import os

from broker_daemon.agent.keeper.journal import COMPACT_AFTER_BYTES, JournalFile
from broker_daemon.core.host.journal import Ending, Entry
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.protocol.agents import Exit

ENDING = Ending(5000, Exit(1, Outcome(Reason.EXIT, 3)))


def written(tmp_path):
    journal = JournalFile(str(tmp_path / "journal"), "boot-a")
    journal.append(Entry((1, 1), started=[1, 2]))
    journal.append(Entry(ended=[ENDING]))
    return journal


def reopened(journal, tmp_path, boot_id="boot-a"):
    journal.close()
    again = JournalFile(str(tmp_path / "journal"), boot_id)
    again.close()
    return again


def test_within_a_boot_it_keeps_its_name_and_entries(tmp_path):
    journal = written(tmp_path)
    again = reopened(journal, tmp_path)
    assert again.name == journal.name and again.past == Entry((1, 1), [2], [ENDING])


def test_a_reboot_renames_it_and_keeps_its_exits(tmp_path):
    journal = written(tmp_path)
    again = reopened(journal, tmp_path, "boot-b")
    assert again.name != journal.name and again.past == Entry(None, [2], [Ending(0, ENDING.exit)])


def test_a_damaged_line_renames_it(tmp_path):
    journal, path = written(tmp_path), tmp_path / "journal"
    path.write_bytes(path.read_bytes().replace(b'"started"', b"\xff\xfe"))
    again = reopened(journal, tmp_path)
    assert again.name != journal.name and again.past.ended == [ENDING]


def test_a_write_that_was_cut_short_is_as_if_never_made(tmp_path):
    journal, path = written(tmp_path), tmp_path / "journal"
    path.write_bytes(path.read_bytes().rstrip(b"\0") + b'{"started":[9')
    journal.close()
    journal = JournalFile(str(path), "boot-a")
    journal.append(Entry(started=[3]))
    assert reopened(journal, tmp_path).past.started == [2, 3]


def test_it_stays_small_however_many_jobs_pass(tmp_path):
    journal, kept = written(tmp_path), Entry((1, 1), [2], [ENDING])
    for first in range(10**6, 2 * 10**6, 2000):
        attempts = list(range(first, first + 2000))
        journal.append(Entry(started=attempts, forgotten=attempts))
        journal.compact_if_due(lambda: kept)
    assert os.path.getsize(tmp_path / "journal") < 2 * COMPACT_AFTER_BYTES
    assert reopened(journal, tmp_path).past == kept
