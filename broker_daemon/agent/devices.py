"""Closing device files to a v2 cgroup, which takes a small BPF program."""

import ctypes
import errno
import os
import struct
from collections.abc import Sequence

from broker_daemon.agent.processes import system_call

_BPF_SYSCALL = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}  # all little-endian
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_LOAD_WORD, _AND, _SKIP_IF_NOT, _SET, _RETURN = 0x61, 0x57, 0x55, 0xB7, 0x95
_VERDICT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)  # registers
_CHARACTER_DEVICE = 2


def deny_devices(cgroup_folder: str, numbers: Sequence[int]) -> None:
    code = _program(numbers)
    instructions, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"")
    addresses = ctypes.addressof(instructions), ctypes.addressof(licence)
    program = _bpf(_PROG_LOAD, struct.pack("<IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code) // 8, *addresses))
    cgroup = os.open(cgroup_folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _bpf(_PROG_ATTACH, struct.pack("<IIII", cgroup, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
    finally:
        os.close(cgroup)
        os.close(program)


def _program(numbers: Sequence[int]) -> bytes:
    """Returns 0, a refusal, for each of these character devices, and 1 for any other."""
    code = [
        _instruction(_LOAD_WORD, _KIND, _REQUEST, offset=0),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_LOAD_WORD, _MAJOR, _REQUEST, offset=4),
        _instruction(_LOAD_WORD, _MINOR, _REQUEST, offset=8),
    ]
    for number in numbers:
        code += [
            _instruction(_SKIP_IF_NOT, _KIND, offset=4, value=_CHARACTER_DEVICE),
            _instruction(_SKIP_IF_NOT, _MAJOR, offset=3, value=os.major(number)),
            _instruction(_SKIP_IF_NOT, _MINOR, offset=2, value=os.minor(number)),
            _instruction(_SET, _VERDICT, value=0),
            _instruction(_RETURN),
        ]
    return b"".join([*code, _instruction(_SET, _VERDICT, value=1), _instruction(_RETURN)])


def _instruction(operation: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", operation, source << 4 | target, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    machine = os.uname().machine
    if machine not in _BPF_SYSCALL:
        raise OSError(errno.ENOSYS, f"BPF is not supported on {machine}")
    return system_call(_BPF_SYSCALL[machine], command, attributes, len(attributes))
