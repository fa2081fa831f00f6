"""The `[peers]` table of device.toml."""

from typing import Annotated, Literal

from msgspec import Meta

from covey_models.learning.plan import Share
from covey_models.tasks.schema import Strict
from covey_protocol.messages.peers import MAX_CLUSTER


class PeerSettings(Strict, frozen=True):
    """`task` is a built-in name, or a file in the device's folder.

    A turn spends `portion` of what its records have left: by default all, or half in a fleet with
    a gateway. `exchanges`, `steps`, `cluster`, `merge` and `target_accuracy` are a classifier's.
    """

    task: str
    min_records: Annotated[int, Meta(ge=1, le=10**9)] = 500
    portion: Share | None = None
    mechanism: Literal["gaussian", "laplace"] = "gaussian"
    exchanges: Annotated[int, Meta(ge=1, le=200)] = 20
    steps: Annotated[int, Meta(ge=1, le=50)] = 4
    cluster: Annotated[int, Meta(ge=1, le=MAX_CLUSTER)] = 3
    merge: Literal["accuracy", "plain"] = "accuracy"
    target_accuracy: Annotated[float, Meta(gt=0, le=1)] | None = None
    pause_seconds: Annotated[float, Meta(ge=0.1, le=86_400)] = 5.0
    answer_seconds: Annotated[float, Meta(ge=0.1, le=3600)] = 10.0
    gateway_minutes: Annotated[float, Meta(ge=0.5, le=100_000)] = 10.0
