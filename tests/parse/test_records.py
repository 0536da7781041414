import copy
import pickle
import typing

import pytest

from tflparse import records


class Ours(records.NamedTuple):
    first: int
    index: str = "{}"
    last: tuple = ()

    def doubled(self):
        return 2 * self.first


class Standard(typing.NamedTuple):
    first: int
    index: str = "{}"
    last: tuple = ()

    def doubled(self):
        return 2 * self.first


@pytest.mark.parametrize(
    "use",
    [
        lambda kind: kind(1),
        lambda kind: kind(1, "a", (2,)),
        lambda kind: kind(last=3, first=1),
        lambda kind: kind._make([1, 2, 3]),
        lambda kind: kind(1)._replace(last=4, first=2),
        lambda kind: kind(1)._asdict(),
        lambda kind: (kind(4).doubled(), kind(4).index, kind._fields, kind.__match_args__, hash(kind(4))),
        lambda kind: pickle.loads(pickle.dumps(kind(1, "a"))),
        lambda kind: copy.deepcopy(kind([1])),
    ],
)
def test_it_behaves_as_the_standard_one(use):
    assert use(Ours) == use(Standard)
    assert repr(use(Ours)) == repr(use(Standard)).replace("Standard", "Ours")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: Ours(),
        lambda: Ours(1, 2, 3, 4),
        lambda: Ours(1, first=2),
        lambda: Ours(1, other=2),
        lambda: Ours(1)._replace(other=2),
    ],
)
def test_wrong_fields_are_refused(misuse):
    with pytest.raises(TypeError, match="Ours"):
        misuse()


def test_it_is_immutable():
    for name in ("first", "other"):
        with pytest.raises(AttributeError):
            setattr(Ours(1), name, 2)


def test_defaults_must_come_last():
    with pytest.raises(TypeError, match="must come last"):

        class Wrong(records.NamedTuple):
            first: int = 0
            second: int
