"""Reading and writing settings files."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import did_you_mean, quoted

MAX_FILE_BYTES = 4 * 2**20

T = TypeVar("T")


def load_toml(path: Path | str, kind: type[T]) -> T:
    """The file as a `kind`, a msgspec Struct.

    Unknown keys are refused at every depth. A relative `Path` starts from the file's folder.
    """
    with open_to_read(path) as file:
        return read_toml(file, kind)


@contextmanager
def open_to_read(path: Path | str) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.INVALID
        raise BrokerError(f"Cannot read {path}: {error.strerror}.", code) from None


def read_toml(file: BinaryIO, kind: type[T]) -> T:
    content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise BrokerError(f"{file.name} is over 4 MiB, too large for a settings file.", Code.TOO_LARGE)
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BrokerError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise BrokerError(f"{file.name} is not valid TOML: {error}.") from None
    try:
        _refuse_unknown_keys(table, msgspec.inspect.type_info(kind), "")
        return msgspec.convert(table, kind, dec_hook=lambda _, value: path_in(file.name, value))
    except msgspec.ValidationError as error:
        problem = re.sub(r" - at `\$\.?(.*)`$", r" for the key '\1'", str(error))
        problem = problem.replace("Object missing required field", "Missing key")
        raise BrokerError(f"{file.name}: {problem.rstrip('.')}.") from None
    except BrokerError as error:
        raise BrokerError(f"{file.name}: {error}") from None


def path_in(settings_file: Path | str, value: object) -> Path:
    """What a path that is written in that file means."""
    if not isinstance(value, str):
        raise TypeError(f"Expected a path in quotes, got `{type(value).__name__}`")
    if "\0" in value:
        raise BrokerError(f"The path {quoted(value)} holds a NUL character.")
    return Path(settings_file).absolute().parent / os.path.expanduser(value)


def _refuse_unknown_keys(value: Any, shape: Any, where: str) -> None:
    """Also suggests a spelling for a wrong choice, which msgspec would only refuse."""
    shapes = msgspec.inspect
    match shape, value:
        case shapes.StructType(), dict():
            fields = {field.encode_name: field.type for field in shape.fields}
            for key, item in value.items():
                place = f"{where}.{key}" if where else key
                if key not in fields:
                    hint = did_you_mean(key, fields) or f" The keys here are: {', '.join(fields)}."
                    raise BrokerError(f"Unknown key {quoted(place)}.{hint}")
                _refuse_unknown_keys(item, fields[key], place)
        case shapes.DictType(), dict():
            for key, item in value.items():
                _refuse_unknown_keys(item, shape.value_type, f"{where}.{key}")
        case shapes.CollectionType(), list():
            for index, item in enumerate(value):
                _refuse_unknown_keys(item, shape.item_type, f"{where}[{index}]")
        case shapes.UnionType(), _:
            for option in shape.types:  # msgspec allows only one that takes a table, a list or text
                _refuse_unknown_keys(value, option, where)
        case shapes.LiteralType(), str() if value not in shape.values:
            choices = [str(choice) for choice in shape.values]
            hint = did_you_mean(value, choices) or f" Choose from: {', '.join(choices)}."
            raise BrokerError(f"The key {quoted(where)} cannot be {quoted(value)}.{hint}")


def toml_lines(table: Mapping[str, str | int | list[str]]) -> str:
    """A flat table as TOML."""
    return "".join(f"{key} = {_toml_value(value)}\n" for key, value in table.items())


def _toml_value(value: str | int | list[str]) -> str:
    if isinstance(value, str) and re.fullmatch(r"([ -&(-~]*\n)+", value):  # a certificate stays readable
        return f"'''\n{value}'''"
    return json.dumps(value, ensure_ascii=False)


def write_private(
    path: Path, content: str | bytes, *, mode: int = 0o600, owner: tuple[int, int] | None = None
) -> None:
    """Replace the file in one step. At no moment is it open to more people than `mode` says."""
    with replacing(path, mode=mode, owner=owner) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path, *, mode: int = 0o600, owner: tuple[int, int] | None = None) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            try:
                yield file
                file.flush()
                if owner is not None:
                    os.fchown(file.fileno(), *owner)
                os.fchmod(file.fileno(), mode)
                os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise BrokerError(f"Cannot write {path}: {error.strerror}.", Code.FAILED) from None
