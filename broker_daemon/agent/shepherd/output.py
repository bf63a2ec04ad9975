"""Reading a piece of a job's output file."""

import os
import stat

from broker_daemon.agent.shepherd.failure import shown
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.ostext import from_wire
from broker_daemon.protocol.agents import RelayedCall
from broker_daemon.protocol.calls import MAX_PIECE_BYTES, OutputPiece, ReadOutput


def read_output(request: ReadOutput, job: RelayedCall, home: bytes) -> OutputPiece:
    name = (job.stderr if request.stderr else None) or job.stdout
    path = os.path.join(from_wire(job.directory) if job.directory else home, from_wire(name))
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise BrokerError(f"The job's output went to {shown(path)}, which is not a file.", Code.CONFLICT)
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size  # only an open file's size is fresh over NFS
            offset = request.offset if request.offset <= size else 0
            data = os.pread(file.fileno(), min(size - offset, MAX_PIECE_BYTES), offset)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        if is_missing and not job.ended:  # it is about to be made
            return OutputPiece(b"", request.offset, 0, ended=False)
        code = Code.NOT_FOUND if is_missing else Code.FAILED
        raise BrokerError(f"Cannot read {shown(path)} on {job.host}: {error.strerror}.", code) from None
    return OutputPiece(data, offset, size, job.ended)
