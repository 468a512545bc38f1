"""A large message waits in memory if there is a place for it, and in a file if not."""

from contextlib import ExitStack, closing

import pytest

from spamicity.daemon.servers.spool import IN_MEMORY, MAX_SPOOLS_IN_MEMORY, FileSpool


def fits_without_a_disk(spool, size):
    spool.write(b"start")
    spool.write(bytes(size - 5))
    assert spool.rewind().read() == b"start" + bytes(size - 5 if spool.is_whole else 0)
    return spool.is_whole


@pytest.mark.parametrize("size", [IN_MEMORY, IN_MEMORY + 1])
def test_only_a_message_past_the_limit_needs_the_disk(tmp_path, size):
    with closing(FileSpool(tmp_path / "missing")) as spool:
        assert fits_without_a_disk(spool, size) == (size == IN_MEMORY)


def test_the_places_are_few_and_each_comes_back_once(tmp_path):
    for _ in range(2):
        with ExitStack() as stack:
            spools = [stack.enter_context(closing(FileSpool(tmp_path / "missing"))) for _ in range(9)]
            assert sum(fits_without_a_disk(spool, 300_000) for spool in spools) == MAX_SPOOLS_IN_MEMORY
            spools[0].close()


def test_a_message_that_outgrows_memory_is_whole(tmp_path):
    pieces = [bytes([number]) * 300_000 for number in range(20)]
    with closing(FileSpool(tmp_path)) as spool:
        for piece in pieces:
            spool.write(piece)
        assert spool.rewind().read() == b"".join(pieces)
