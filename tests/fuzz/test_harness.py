"""The harness must notice each kind of fault that it is there for."""

import itertools

import pytest

from tests.fuzz.harness import TooSlow, damage_value, fuzz


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: [][0], IndexError),
        (lambda: any(number < 0 for number in itertools.count()), TooSlow),
        (lambda: bytes(10**8), MemoryError),
        (lambda: bytes(10**11), MemoryError),
    ],
)
def test_a_fault_fails_the_run_and_names_the_case(fault, cause):
    seconds = 0.05 if cause is TooSlow else 3
    with pytest.raises(AssertionError, match=r"case \d+ of seed") as failure:
        fuzz(lambda data: data == b"sample" or fault(), [b"sample"], seconds=seconds)
    assert isinstance(failure.value.__cause__, cause)


def test_cases_are_the_same_in_every_run_and_leave_the_sample_whole():
    sample, runs = {"a": [1, {"b": 2}]}, ([], [])
    for seen in runs:
        fuzz(seen.append, [sample], cases=50, damage=damage_value)
    assert repr(runs[0]) == repr(runs[1])
    assert len(set(map(repr, runs[0]))) > 20
    assert sample == {"a": [1, {"b": 2}]}
