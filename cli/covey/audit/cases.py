"""What is audited: each query, posed as a hostile gateway would, with an extreme record."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from covey.audit.subject import Question
from covey_models.baskets.record import basket_record, code_number
from covey_models.learning import queries
from covey_models.learning.packing import pack_floats, quantise
from covey_models.privacy.mechanisms import Mechanism
from covey_models.records import Records
from covey_models.tasks.schema import Baskets, FedAvg, Label, Network, Number, Task, Training

_COLUMNS = tuple(Number(name, (-1000, 1000), spread=1.0) for name in "xyz")
_CLASSIFIER = Task(
    1,
    "audit",
    "classify",
    Label("label", {"usual": (), "canary": ()}),
    _COLUMNS,
    model=Network((2,)),
    fedavg=FedAvg(learning_rate=1.0, clip=0.01, epochs=1),
)
_STEPPER = msgspec.structs.replace(_CLASSIFIER, gradient=Training(local_steps=2))
_DETECTOR = Task(1, "audit", "anomaly", columns=_COLUMNS)
_RECOMMENDER = Task(1, "audit", "recommend", baskets=Baskets(items={c: c for c in "abcd"}))


@dataclass(frozen=True)
class Case:
    """`records` ends with the canary. `additive` noise is simply added to the answer."""

    name: str
    question: Question
    records: Records
    additive: bool = True


def _case(name: str, task: Task, query: queries.AnyQuery, round: int = 1) -> Case:
    if task.baskets:
        values = [basket_record(map(code_number, codes), None) for codes in ("ab", "abcd")]
    else:
        values = [np.array([1.0, 0, 0]), np.array([1000.0, 0, 0])]
    records = Records(np.array(values).T, np.array([0, task.kind == "classify"]))
    question = Question(task, query, round)
    return Case(name, question, records, not isinstance(query, queries.LocalSteps))


def _gaussian_cases() -> list[Case]:
    # These weights favour the usual class, so the canary's gradient is as large as can be.
    floats = np.linspace(0.5, -0.5, _CLASSIFIER.shape.size, dtype=np.float32)
    weights = quantise(floats)
    scale = pack_floats(np.ones(_CLASSIFIER.shape.inputs + 1, np.float32))
    directions = quantise(np.full(_DETECTOR.shape.size, 0.3))
    return [
        _case("gradient", _CLASSIFIER, queries.Gradient(weights, scale)),
        _case("input sizes", _CLASSIFIER, queries.Moments(), 0),
        _case("local steps", _STEPPER, queries.LocalSteps(weights, scale, 0.1)),
        _case("fedavg", _CLASSIFIER, queries.Update(weights)),
        _case("confusion counts", _CLASSIFIER, queries.Confusion(pack_floats(floats)), 2),
        _case("second moments", _DETECTOR, queries.Covariance()),
        _case("anomaly scores", _DETECTOR, queries.Scores(directions), 2),
        _case("co-occurrence", _RECOMMENDER, queries.Cooccurrence()),
        _case("a peer's count", _CLASSIFIER, queries.Count()),
        _case("a peer's scores", _CLASSIFIER, queries.Hits((pack_floats(floats),) * 3)),
    ]


def cases(*, every_pair: bool) -> Iterator[Case]:
    """Every query and every kind of noise: once each, or in every combination."""
    for number, case in enumerate(_gaussian_cases()):
        yield case
        if every_pair or number == 0:
            for mechanism in (Mechanism.LAPLACE, Mechanism.PURE_LAPLACE):
                yield replace(case, question=replace(case.question, mechanism=mechanism))
            if case.additive:
                yield replace(case, question=replace(case.question, shares=2))
