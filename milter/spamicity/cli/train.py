"""Learn from ham and spam. A message that is known already is not counted again.

examples:
  spamicity train --ham ~/Maildir --spam ~/Maildir/.Junk
  spamicity train --spam - < missed.eml
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from spamicity.classifier.lessons import Trust
from spamicity.classifier.thresholds import Judge
from spamicity.cli.options import add_labelled_mail, find_labelled_mail, login_name, tally
from spamicity.mail.canonical import identity
from spamicity.mailboxes.content import EmptyMessage, read_canonical
from spamicity.mailboxes.sources import Source
from spamicity.settings.load import load_settings
from spamicity.training.trainer import LabelledMessage, open_trainer
from spamicity.util import log
from spamicity.util.errors import SpamicityError
from spamicity.util.parallel import ordered_map
from spamicity.util.progress import progress

_MAX_HAND_PICKED = 5  # So few messages were each looked at, so their labels are not doubted.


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
    trust = Trust.CERTAIN if len(mail) <= _MAX_HAND_PICKED else Trust.FILED
    skipped: list[SpamicityError] = []

    def read(labelled: tuple[bool, Source]) -> LabelledMessage | SpamicityError:
        is_spam, source = labelled
        if isinstance(content := read_canonical(source, settings.site), SpamicityError):
            return content
        return LabelledMessage(content, is_spam, trust, "train", args.by, identity(content))

    def read_messages() -> Iterator[LabelledMessage]:
        for message in progress(ordered_map(read, mail), len(mail), "reading"):
            if isinstance(message, SpamicityError):
                log.warning(f"skipped {message}")
                skipped.append(message)
            else:
                yield message

    with open_trainer(settings) as trainer:
        outcomes = trainer.learn(read_messages(), explicit=True)
        model = trainer.model
    ham, spam = model.lessons
    stage = Judge(model, settings.costs, settings.stages).stage_status.stage
    print(f"{tally(outcomes)}. The model has {ham} ham and {spam} spam (stage: {stage}).")
    return int(not all(isinstance(error, EmptyMessage) for error in skipped))
