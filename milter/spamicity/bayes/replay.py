"""The order in which lessons are learned, and when all of them are learned afresh.

A lesson's weight depends on the lessons before it, so a long run of one class teaches badly.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from spamicity.bayes.lessons import Lesson
from spamicity.bayes.model import Model


class _Labelled(Protocol):
    @property
    def is_spam(self) -> bool: ...


AnyLesson = TypeVar("AnyLesson", bound=_Labelled)
# Yields the token hashes of the given lessons, in order.
HashSource = Callable[[Sequence[Lesson]], Iterable[bytes]]

_SHIFT = 1.7
_FEW = 8


def is_due(lessons: Sequence[int], at_last_replay: Sequence[int]) -> bool:
    """Whether one class has outgrown the other since. It takes growth by a factor, so replays are rare."""
    shift = (
        (lessons[1] + _FEW) / (lessons[0] + _FEW) * (at_last_replay[0] + _FEW) / (at_last_replay[1] + _FEW)
    )
    return max(shift, 1 / shift) >= _SHIFT


def interleaved(lessons: Sequence[AnyLesson]) -> list[AnyLesson]:
    """Each class keeps its order, spread evenly among the other."""
    classes = [[lesson for lesson in lessons if lesson.is_spam == is_spam] for is_spam in (False, True)]
    places = [
        ((rank + 0.5) / len(members), lesson) for members in classes for rank, lesson in enumerate(members)
    ]
    return [lesson for _, lesson in sorted(places, key=lambda place: place[0])]


def replay(model: Model, lessons: Sequence[Lesson], hashes_of: HashSource) -> None:
    """Teach an empty model. The lessons are of distinct messages, oldest first."""
    order = interleaved(lessons)
    for lesson, hashes in zip(order, hashes_of(order), strict=True):
        model.learn(lesson, hashes)
