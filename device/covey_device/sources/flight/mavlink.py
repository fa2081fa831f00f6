"""Follows one vehicle on a MAVLink link that others may share. It does no I/O."""

import math
from collections import Counter

from covey_device.sources.flight import messages
from covey_device.sources.flight.frames import Frame, Framer, Sender
from covey_device.sources.flight.messages import Fields, Layout
from covey_device.sources.flight.readings import HOLD_SECONDS, Readings
from covey_device.sources.flight.senders import STATION_SYSTEM, CommandWatch
from covey_device.sources.flight.settings import FlightSettings
from covey_device.sources.flight.telemetry import Telemetry

# MAV_TYPE of trackers, ground stations, companions, gimbals, cameras and other equipment.
EQUIPMENT = frozenset({5, 6, 18, 26, 27, *range(30, 35), *range(36, 43), 44, 48})
_NO_AUTOPILOT, _PX4 = 8, 12
_ARMED_FLAG, _UNKNOWN_SIGNAL = 0x80, 0xFF
_AUTOPILOT_COMPONENT, _FIRST_EQUIPMENT_COMPONENT = 1, 100
_LATEST_FRAMES = 16
# As in pymavlink's reader.
_LONGEST_LEAP_SECONDS = 3 * 86_400
# Any one message of a group will do. ArduPilot sends the first, and PX4 the last.
_NEEDED = (
    (messages.GPS_RAW_INT,),
    (messages.GLOBAL_POSITION_INT,),
    (messages.SYS_STATUS,),
    (messages.RAW_IMU, messages.SCALED_IMU, messages.HIGHRES_IMU),
    (messages.EKF_STATUS_REPORT, messages.ESTIMATOR_STATUS),
    (messages.VIBRATION,),
)


class MavlinkMonitor:
    """`arming` has, for each vehicle that may be this one, its last word and the time of it."""

    def __init__(self, settings: FlightSettings, stamp_bytes: int = 0) -> None:
        # The first record waits until messages sent once a second have all come.
        self.readings = Readings(first_record_after=1.5)
        self.dropped: Counter[str] = Counter()
        self.framer = Framer(self.dropped, stamp_bytes)
        self.telemetry = Telemetry(self.readings)
        self.senders = CommandWatch(settings, self.readings)
        self.autopilot: Sender | None = None
        self.version, self.beats = 2, 0
        self.arming: dict[int, tuple[bool, float]] = {}
        self.understood_at = self.battery_at = -math.inf
        self._system, self._px4 = settings.system, False
        self._sequence: int | None = None
        self._stamp: float | None = None
        self._received = self._lost = 0

    def feed(self, chunk: bytes, *, last: bool = False) -> None:
        for frame in self.framer.feed(chunk, last=last):
            if frame.stamp:
                self._follow_log(int.from_bytes(frame.stamp, "big") / 1e6)
            self._add(frame)
        if last and self.autopilot:
            self.senders.judge(self.autopilot, patient=False)

    def _follow_log(self, stamp: float) -> None:
        """No checksum covers a log's stamps, so a leap counts once the next frame agrees."""
        if self._stamp is None or abs(stamp - self._stamp) <= _LONGEST_LEAP_SECONDS:
            self.readings.time = stamp
        self._stamp = stamp

    def _add(self, frame: Frame) -> None:
        layout, readings = frame.layout, self.readings
        ours = frame.sender == self.autopilot
        if ours:
            self._count(frame.sequence)
        if layout is None:
            return
        self.understood_at = readings.time
        fields = layout.decode(frame.payload)
        if layout is messages.HEARTBEAT:
            self._heartbeat(frame, fields)
        elif layout in messages.COMMANDS:
            self.senders.command(frame.sender, layout, fields, armed=self.telemetry.armed)
        elif layout in messages.QUESTIONS:
            self.senders.introduce(frame.sender, armed=self.telemetry.armed)
        elif layout is messages.RADIO_STATUS:
            # A radio speaks under ids of its own.
            if self.telemetry.heard and fields["rssi"] != _UNKNOWN_SIGNAL:
                readings.latest("radio_signal", fields["rssi"])
        elif ours:
            self.telemetry.add(layout, fields)
            if layout is messages.SYS_STATUS:
                self.battery_at = readings.time
        if self.autopilot and self.senders.waiting:
            self.senders.judge(self.autopilot)
        if readings.due:
            if self.telemetry.heard and self._received:
                readings.peak("link_loss", 100 * self._lost / (self._lost + self._received))
            self._received = self._lost = 0
            readings.close_record()

    def _count(self, sequence: int) -> None:
        skipped = 0 if self._sequence is None else (sequence - self._sequence - 1) % 256
        # A large step forward is a small one back: a frame that came twice, or late.
        if skipped >= 256 - _LATEST_FRAMES:
            return
        self._lost += skipped if skipped < 128 else 0
        self._received, self._sequence = self._received + 1, sequence

    def _heartbeat(self, frame: Frame, fields: Fields) -> None:
        system, component = frame.sender
        vehicle = (
            fields["autopilot"] != _NO_AUTOPILOT
            and fields["type"] not in EQUIPMENT
            and component < _FIRST_EQUIPMENT_COMPONENT
            # Scripts often send heartbeats of all zeros, which describe a generic vehicle.
            and (system != STATION_SYSTEM or system == self._system)
        )
        if vehicle and self._system in (None, system):
            if self.autopilot is None or frame.sender == (self.autopilot[0], _AUTOPILOT_COMPONENT):
                self.autopilot = frame.sender
            armed = bool(fields["base_mode"] & _ARMED_FLAG)
            if frame.sender == self.autopilot:
                self.telemetry.armed, self._px4 = armed, fields["autopilot"] == _PX4
                self.version, self.beats = frame.version, self.beats + 1
                self.readings.clock.beat()
            if frame.sender == self.autopilot or system != self.autopilot[0]:
                self.arming[system] = armed, self.readings.time
        self.senders.heartbeat(
            frame.sender, self.autopilot, vehicle=vehicle, armed=self.telemetry.armed
        )

    def missing(self, seconds: float = HOLD_SECONDS) -> list[Layout]:
        """The needed messages that have not come for so long, nor at all since the last reboot."""
        now, heard = self.readings.clock.now, self.telemetry.heard
        if now - self.telemetry.booted_at < min(seconds, HOLD_SECONDS):
            return []
        return [
            group[-1 if self._px4 else 0]
            for group in _NEEDED
            if not any(layout in heard and now - heard[layout] <= seconds for layout in group)
        ]

    def problem(self) -> str:
        if self.autopilot is None:
            which = f"with system id {self._system}" if self._system else "at all"
            return f"no heartbeat from an autopilot {which}; check its link and its system id"
        if len(self.arming) > 1:
            return (
                f"vehicles {', '.join(map(str, sorted(self.arming)[:8]))} share the link and "
                f"Covey follows {self.autopilot[0]}; set `system` to this vehicle's id"
            )
        if missing := self.missing():
            return (
                f"the autopilot does not send {', '.join(layout.name for layout in missing)}; "
                "raise its stream rates for this port, or set `request_messages`"
            )
        return ""
