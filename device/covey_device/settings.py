"""`device.toml`: what the board's owner decides, and no gateway can change."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from covey_device.cart.settings import CartSettings
from covey_device.peers.settings import PeerSettings
from covey_device.sources.flight.settings import FlightSettings
from covey_device.sources.network.settings import NetworkSettings
from covey_device.sources.sensor.settings import SensorSettings
from covey_models.files import read_toml, write_durably
from covey_models.privacy.accountant import Budget
from covey_models.subspace import FALSE_ALARM_RATE
from covey_models.tasks.schema import Strict
from covey_protocol.secure.terms import Terms

FILE_NAME = "device.toml"


class DetectionSettings(Strict, frozen=True):
    """`false_alarm_rate` is the share of normal records that may look anomalous.

    `fine_tune` fits the fleet's classifiers to this board's labelled records, for its alerts only.
    """

    false_alarm_rate: Annotated[float, Meta(ge=1e-5, le=0.1)] = FALSE_ALARM_RATE
    fine_tune: bool = False


class RecordSettings(Strict, frozen=True):
    """Hours and days count the time for which the agent has run."""

    a_minute: Annotated[int, Meta(ge=1, le=2000)] = 200
    segment_hours: Annotated[float, Meta(ge=0.1, le=8760)] = 6.0
    retention_days: Annotated[float, Meta(ge=0, le=3650)] = 7.0


class TrainingSettings(Strict, frozen=True):
    max_celsius: Annotated[float, Meta(ge=0, le=1000)] = 75.0
    min_free_megabytes: Annotated[int, Meta(ge=0)] = 100
    min_battery_percent: Annotated[float, Meta(ge=0, le=100)] = 30.0


class DeviceSettings(Strict, frozen=True):
    format: Literal[1]
    privacy: Budget
    network: NetworkSettings | None = None
    flight: FlightSettings | None = None
    sensors: Annotated[tuple[SensorSettings, ...], Meta(max_length=8)] = ()
    detection: DetectionSettings = DetectionSettings()
    records: RecordSettings = RecordSettings()
    training: TrainingSettings = TrainingSettings()
    cart: CartSettings | None = None
    secure_sum: Terms | None = None
    peers: PeerSettings | None = None

    def __post_init__(self) -> None:
        if self.cart and self.network:
            raise ValueError("a cart captures no packets; remove [network] or [cart]")


def load_settings(folder: Path) -> DeviceSettings:
    return read_toml(folder / FILE_NAME, DeviceSettings)


def save_settings(folder: Path, settings: DeviceSettings) -> None:
    write_durably(folder / FILE_NAME, msgspec.toml.encode(settings))
