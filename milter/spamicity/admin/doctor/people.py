"""This check asks whether the daemon can tell whose held mail is, and whether someone reviews the rest."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from spamicity.admin.doctor.findings import CheckContext, Finding, critical, fine, warning
from spamicity.people.directory import Directory
from spamicity.settings.schema import Settings
from spamicity.util.users import switch_user, user_name


def people(context: CheckContext) -> Iterator[Finding]:
    settings = context.settings
    if not (settings.milter.listen and settings.state_dir.is_dir()):
        return
    # Root can read tables that the daemon cannot, so a child process asks them as the daemon's user.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        yield from child.submit(_ask_as_daemon, CheckContext(context.config, settings, context.mta)).result()


def _ask_as_daemon(context: CheckContext) -> list[Finding]:
    settings = context.settings
    if os.geteuid() == 0 and (owner := settings.state_dir.stat()).st_uid:
        switch_user(owner.st_uid, owner.st_gid)
    directory = Directory(settings, context.mta)
    user = user_name(os.geteuid())
    fix = f"let {user} read that file, such as by its group; until then, held mail is in nobody's digest"
    problems = directory.try_tables()
    return [critical(f"as {user}, {problem}", fix) for problem in problems] or [
        _reviewer(settings, directory)
    ]


def _reviewer(settings: Settings, directory: Directory) -> Finding:
    if not settings.holds_in_maildir:
        return fine("the MTA's tables can be read")
    reviewers = directory.reviewers()
    if not reviewers.people:
        return warning(
            f"nobody reviews the held mail of lists, programs and outsiders: {reviewers.problem}",
            "name a person in digest.reviewer",
        )
    return fine(f"the tables can be read; the mail of lists is reviewed by {', '.join(reviewers.people)}")
