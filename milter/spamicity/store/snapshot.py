"""A model as a checksummed file that processes map, and so share.

The first page has the magic, a checksum of all that follows it, and a JSON header. Then come the tallies.
"""

import mmap
import os
import struct
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, Struct, json
from xxhash import xxh3_64

from spamicity.classifier.counts import TokenCounts
from spamicity.classifier.model import Model
from spamicity.store.ledger import State
from spamicity.tokenizer import tokens
from spamicity.util import files

_MAGIC = b"spamicity model1"
_FRONT = struct.Struct("<16sQI")  # Magic, checksum, header size.
_PAGE = 4096
_SECOND = 10**9


class Snapshot(NamedTuple):
    """A model, and the state of the ledger that it reflects."""

    model: Model
    state: State


class _Header(Struct):
    state: State
    tokens_version: int
    lessons: list[int]
    pruned: bool
    size: int
    table_bytes: int


def snapshot_path(state_dir: Path) -> Path:
    return state_dir / "model.snapshot"


def write_snapshot(state_dir: Path, snapshot: Snapshot) -> None:
    """The caller holds the model lock."""
    model, state = snapshot
    token_counts = model.token_counts.packed()
    header = json.encode(
        _Header(
            state, tokens.VERSION, model.lessons, model.pruned, token_counts.size, len(token_counts.memory)
        )
    )
    checksum = _checksum(header, token_counts.memory)
    front = _FRONT.pack(_MAGIC, checksum, len(header)) + header
    path = snapshot_path(state_dir)
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    with files.write_durably(path, draft) as file:
        file.write(front.ljust(_table_offset(len(header)), b"\0"))
        file.write(token_counts.memory)
        file.flush()
        # Any later write changes this time, so a reader in a hurry can tell that the file is untouched.
        stamp = os.fstat(file.fileno()).st_mtime_ns // _SECOND * _SECOND + checksum % _SECOND
        os.utime(file.fileno(), ns=(stamp, stamp))


def read_snapshot(state_dir: Path, thorough: bool = True) -> Snapshot | None:
    """None if it is missing, damaged or of another release. Only a thorough read notices a decaying disk."""
    try:
        with snapshot_path(state_dir).open("rb") as file:
            stamp = os.fstat(file.fileno()).st_mtime_ns
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        magic, checksum, header_size = _FRONT.unpack_from(memory)
        raw_header = bytes(memory[_FRONT.size : _FRONT.size + header_size])
        header = json.decode(raw_header, type=_Header)
    except (FileNotFoundError, ValueError, struct.error, DecodeError):
        return None
    table = memory[_table_offset(header_size) :]
    if (magic, header.tokens_version, header.table_bytes) != (_MAGIC, tokens.VERSION, len(table)):
        return None
    if (thorough or stamp % _SECOND != checksum % _SECOND) and _checksum(raw_header, table) != checksum:
        return None
    model = Model(header.state.model_settings, header.state.key, TokenCounts(table, header.size))
    model.lessons, model.pruned, model.calibration = header.lessons, header.pruned, header.state.calibration
    return Snapshot(model, header.state)


def _table_offset(header_size: int) -> int:
    return ((_FRONT.size + header_size) // _PAGE + 1) * _PAGE


def _checksum(header: bytes, table: memoryview) -> int:
    digest = xxh3_64(header)
    digest.update(table)
    return digest.intdigest()
