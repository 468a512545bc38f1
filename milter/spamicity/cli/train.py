"""Learn from ham and spam. A message that is known already is not counted again.

examples:
  spamicity train --ham ~/Maildir --spam ~/Maildir/.Junk
  spamicity train --spam - < missed.eml
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial

from spamicity.classifier.lessons import Trust
from spamicity.classifier.thresholds import Judge
from spamicity.cli.options import add_labelled_mail, find_labelled_mail, login_name, tally
from spamicity.mail.canonical import Site, identity
from spamicity.mailboxes.content import EmptyMessage, read_canonical
from spamicity.mailboxes.sources import Source
from spamicity.settings.load import load_settings
from spamicity.training.trainer import LabelledMessage, open_trainer
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.parallel import ordered_map
from spamicity.util.progress import progress

_HAND_PICKED = 5  # So few messages were each looked at, so their labels are not doubted.


def configure(parser: ArgumentParser) -> None:
    add_labelled_mail(parser)
    parser.add_argument(
        "--by", default=login_name(), metavar="WHO", help="whose lessons these are, for `undo`"
    )


def run(args: Namespace) -> int:
    settings = load_settings(args.config)
    if not (args.ham or args.spam or args.index):
        raise SpamicityError("nothing to learn: give --ham PATH, --spam PATH or --index FILE")
    mail = find_labelled_mail(args)
    trust = Trust.CERTAIN if len(mail) <= _HAND_PICKED else Trust.FILED
    skipped: list[SpamicityError] = []

    def teachings() -> Iterator[LabelledMessage]:
        readings = ordered_map(partial(_read, settings.site), [source for _, source in mail])
        for (is_spam, _), reading in zip(mail, progress(readings, len(mail), "reading"), strict=True):
            if isinstance(reading, SpamicityError):
                log.warning(f"skipped {reading}")
                skipped.append(reading)
            else:
                yield LabelledMessage(reading[0], is_spam, trust, "train", args.by, reading[1])

    with open_trainer(settings) as trainer:
        outcomes = trainer.learn(teachings(), explicit=True)
        model = trainer.model
    ham, spam = model.lessons
    stage = Judge(model, settings.costs, settings.stages).stage_status.stage
    print(f"{tally(outcomes)}. The model has {ham} ham and {spam} spam (stage: {stage}).")
    return int(not all(isinstance(error, EmptyMessage) for error in skipped))


def _read(site: Site, source: Source) -> tuple[bytes, bytes] | SpamicityError:
    content = read_canonical(source, site)
    return (content, identity(content)) if isinstance(content, bytes) else content
