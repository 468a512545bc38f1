"""This module tells a host, with one query, whether anyone's taste or correspondents have changed."""

import os
from typing import NamedTuple

from spamicity.store.database import Database

_GENERATION = "profiles"  # This names a random value among the secrets.


class ProfileVersion(NamedTuple):
    """This says how far the tables have got. Within one generation, each change has a higher `seq`."""

    generation: bytes | None
    taste_seq: int
    correspondents_seq: int


def profile_version(database: Database) -> ProfileVersion:
    query = """SELECT (SELECT secret FROM secrets WHERE name = ?),
        (SELECT COALESCE(MAX(seq), 0) FROM taste), (SELECT COALESCE(MAX(seq), 0) FROM correspondents)"""
    return ProfileVersion(*database.run(query, [_GENERATION])[0])


def start_profile_generation(database: Database) -> None:
    """Make every host read the tables anew. A deleted row has no `seq` that could tell them."""
    query = "INSERT INTO secrets VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET secret = excluded.secret"
    database.run(query, [_GENERATION, os.urandom(16)])
