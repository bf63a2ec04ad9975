import subprocess
import sys

CLOSING = """
import os
from broker_daemon.agent.processes import close_files_except

os.closerange = lambda first, end: [os.close(fd) for fd in range(first, end)]  # as some Pythons have it
for fd in (5, 6, 900):
    os.dup2(1, fd)
close_files_except(6)
print([fd for fd in range(1000) if os.path.exists(f"/proc/self/fd/{fd}")])
"""


def test_files_are_closed_without_trying_every_number():
    assert subprocess.check_output([sys.executable, "-c", CLOSING], text=True) == "[0, 1, 2, 6]\n"
