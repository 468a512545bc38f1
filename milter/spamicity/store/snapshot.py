"""This module saves a model as a checksummed file, which processes map into memory and so share.

The first page has the magic number, a checksum of all that follows it, and a JSON header. The table of token
counts starts on the next page.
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
_PREFIX = struct.Struct("<16sQI")  # These are the magic number, the checksum and the header's size.
_PAGE_BYTES = 4096
_NS_PER_SECOND = 10**9


class Snapshot(NamedTuple):
    """A snapshot is a model together with the state of the ledger that it reflects."""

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
    """Replace the snapshot file atomically. The caller must have the model lock."""
    model, state = snapshot
    token_counts = model.token_counts.packed()
    header = json.encode(
        _Header(
            state, tokens.VERSION, model.lessons, model.pruned, token_counts.size, len(token_counts.memory)
        )
    )
    checksum = _checksum(header, token_counts.memory)
    prefix = _PREFIX.pack(_MAGIC, checksum, len(header)) + header
    path = snapshot_path(state_dir)
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    with files.write_durably(path, draft) as file:
        file.write(prefix.ljust(_table_offset(len(header)), b"\0"))
        file.write(token_counts.memory)
        file.flush()
        # The nanoseconds of the mtime repeat the checksum. Any later write changes them, so a reader may skip
        # the checksum while they agree. On the largest model that saves 3% of a `score` command.
        mtime = (
            os.fstat(file.fileno()).st_mtime_ns // _NS_PER_SECOND * _NS_PER_SECOND + checksum % _NS_PER_SECOND
        )
        os.utime(file.fileno(), ns=(mtime, mtime))


def read_snapshot(state_dir: Path, thorough: bool = True) -> Snapshot | None:
    """Return None if the file is missing, damaged or of another release.

    Unless `thorough`, a file whose mtime shows no later write is trusted, so bit rot goes unnoticed.
    """
    try:
        with snapshot_path(state_dir).open("rb") as file:
            mtime = os.fstat(file.fileno()).st_mtime_ns
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        magic, checksum, header_size = _PREFIX.unpack_from(memory)
        raw_header = bytes(memory[_PREFIX.size : _PREFIX.size + header_size])
        header = json.decode(raw_header, type=_Header)
    except (FileNotFoundError, ValueError, struct.error, DecodeError):
        return None
    table = memory[_table_offset(header_size) :]
    if (magic, header.tokens_version, header.table_bytes) != (_MAGIC, tokens.VERSION, len(table)):
        return None
    if (thorough or mtime % _NS_PER_SECOND != checksum % _NS_PER_SECOND) and _checksum(
        raw_header, table
    ) != checksum:
        return None
    model = Model(header.state.model_settings, header.state.key, TokenCounts(table, header.size))
    model.lessons, model.pruned, model.calibration = header.lessons, header.pruned, header.state.calibration
    return Snapshot(model, header.state)


def _table_offset(header_size: int) -> int:
    return ((_PREFIX.size + header_size) // _PAGE_BYTES + 1) * _PAGE_BYTES


def _checksum(header: bytes, table: memoryview) -> int:
    digest = xxh3_64(header)
    digest.update(table)
    return digest.intdigest()
