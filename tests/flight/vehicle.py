"""A plausible flight as MAVLink bytes, encoded by pymavlink and never by Covey.

    frames = Vehicle(seconds=120).frames()           # (seconds, bytes), in order
    frames = Vehicle(gps_jump_at=60).frames()
    frames = merge(frames, command(at=30, sender=(66, 1)))
    os.write(master, stream(frames)); path.write_bytes(tlog(frames))

The vehicle waits on the ground, arms, climbs, flies in circles, lands and disarms.
"""

import functools
import math
import operator
import random
from dataclasses import dataclass

from pymavlink.dialects.v20 import ardupilotmega as mavlink

STATION = (255, 190)
UNIX_START = 1_700_000_000
HOME = (47.4, 8.5)
METRES_A_DEGREE = 111_195
RATE = 4


class Talker:
    def __init__(self, sender, version=2, *, signed=False):
        self.link, self._version = mavlink.MAVLink(None, *sender), version
        if signed:
            self.link.signing.secret_key, self.link.signing.sign_outgoing = bytes(32), True

    def pack(self, message):
        frame = message.pack(self.link, force_mavlink1=self._version == 1)
        self.link.seq = (self.link.seq + 1) % 256
        return bytes(frame)

    def say(self, name, **fields):
        """Fields that are not given are zero."""
        kind = getattr(mavlink, f"MAVLink_{name.lower()}_message")
        lengths = dict(zip(kind.ordered_fieldnames, kind.array_lengths, strict=True))
        zeros = {
            field: b"" if form == "char" else [0] * lengths[field] if lengths[field] else 0
            for field, form in zip(kind.fieldnames, kind.fieldtypes, strict=True)
        }
        return self.pack(kind(**zeros | fields))


def heartbeat(sender=(1, 1), *, armed=False, kind=2, autopilot=3):
    return Talker(sender).say("heartbeat", type=kind, autopilot=autopilot, base_mode=128 * armed)


def heartbeats(sender, start, end, kind=mavlink.MAV_TYPE_GCS):
    return [(at, heartbeat(sender, kind=kind, autopilot=8)) for at in range(start, end)]


def command(at, sender, number=mavlink.MAV_CMD_NAV_LAND, target=1):
    fields = {"command": number, "target_system": target, "target_component": 1}
    return [(at, Talker(sender).say("command_long", **fields))]


def merge(*parts):
    return sorted((frame for part in parts for frame in part), key=lambda frame: frame[0])


def later(frames, seconds):
    return [(at + seconds, frame) for at, frame in frames]


def stream(frames):
    return b"".join(frame for _, frame in frames)


def tlog(frames):
    return b"".join(round((UNIX_START + at) * 1e6).to_bytes(8, "big") + f for at, f in frames)


def sentence(body):
    return f"${body}*{functools.reduce(operator.xor, body.encode(), 0):02X}\r\n".encode()


@dataclass
class Vehicle:
    """It is armed from `ground` seconds after the start until as long before the end.

    From `gps_jump_at` the GPS is off by `jump_metres`; from `shaking_at` a propeller is damaged.
    """

    seconds: int = 60
    ground: float = 10
    speed: float = 8
    px4: bool = False
    system: int = 1
    version: int = 2
    signed: bool = False
    station: tuple[int, int] | None = STATION
    home: tuple[float, float] = HOME
    uptime: float = 30
    seed: int = 0
    gps_jump_at: float = math.inf
    jump_metres: float = 300
    no_fix: tuple[float, float] = (0, 0)
    shaking_at: float = math.inf
    # From the first time to the second, these velocity, position and compass innovations.
    innovations: tuple[float, float, tuple[float, float, float]] = (0, 0, (0, 0, 0))
    estimator_flags: int = 0
    without: tuple[str, ...] = ()

    def frames(self):
        talker = Talker((self.system, 1), self.version, signed=self.signed)
        noise, frames, flown = random.Random(self.seed), [], 0.0
        for tick in range(self.seconds * RATE):
            at = tick / RATE
            aloft = min(at - self.ground, self.seconds - self.ground - at)
            effort = min(max(aloft / 8, 0), 1)
            flown += self.speed * effort / RATE
            said = [
                *self._status(at, aloft >= 0, effort, noise),
                *self._navigation(at, flown, effort, noise),
                *self._inertial(at, effort, noise),
            ]
            frames += [(at, talker.say(n, **fields)) for n, fields in said if n not in self.without]
        if not self.station:
            return frames
        arming = command(self.ground - 0.1, self.station, 400, self.system)
        return merge(frames, heartbeats(self.station, 0, self.seconds), arming)

    def _status(self, at, armed, effort, noise):
        if at % 1:
            return
        yield "heartbeat", {"type": 2, "autopilot": 12 if self.px4 else 3, "base_mode": 128 * armed}
        amperes = 0.5 + effort * noise.gauss(15, 1.5)
        sensors = ("present", "enabled", "health")
        status = {f"onboard_control_sensors_{which}": 0x2F for which in sensors}
        status["voltage_battery"] = round(16_600 - 1500 * at / self.seconds - 30 * amperes)
        status["current_battery"] = round(100 * amperes)
        status["battery_remaining"] = round(100 - 60 * at / self.seconds)
        yield "sys_status", status
        yield "power_status", {"Vcc": round(noise.gauss(5100, 15))}
        yield "vfr_hud", {"throttle": round(50 * effort)}

    def _navigation(self, at, flown, effort, noise):
        radius, boot_ms = 12 * self.speed, round(1e3 * (self.uptime + at))
        north, east = radius * math.sin(flown / radius), radius * (1 - math.cos(flown / radius))

        def position(north, east):
            longitude = self.home[1] + east / METRES_A_DEGREE / math.cos(math.radians(self.home[0]))
            return {
                "lat": round(1e7 * (self.home[0] + north / METRES_A_DEGREE)),
                "lon": round(1e7 * ((longitude + 180) % 360 - 180)),
                "alt": round(1e3 * (400 + 20 * effort)),
            }

        yield "global_position_int", dict(time_boot_ms=boot_ms, **position(north, east))
        north += self.jump_metres * (at >= self.gps_jump_at)
        fix = position(noise.gauss(north, 0.2), noise.gauss(east, 0.2))
        fix |= {
            "fix_type": 3,
            "eph": noise.randint(70, 95),
            "satellites_visible": noise.randint(12, 15),
        }
        if self.no_fix[0] <= at < self.no_fix[1]:
            fix = {"fix_type": 1, "eph": 9999}
        stamp = round(1e6 * (UNIX_START + at)) if self.px4 else 1000 * boot_ms
        yield "gps_raw_int", dict(time_usec=stamp, vel=round(100 * self.speed * effort), **fix)

    def _inertial(self, at, effort, noise):
        boot_ms = round(1e3 * (self.uptime + at))
        shaking = 0.05 + effort * (60 if at >= self.shaking_at else 8)

        def motion(acceleration, rotation, rounded):
            values = {f"{axis}acc": noise.gauss(0, shaking / 20) * acceleration for axis in "xyz"}
            values["zacc"] -= 9.81 * acceleration
            values |= {f"{axis}gyro": noise.gauss(0, shaking / 80) * rotation for axis in "xyz"}
            return {name: rounded(value) for name, value in values.items()}

        start, end, ratios = self.innovations
        if not start <= at < end:
            ratios = [abs(noise.gauss(0, 0.02 + 0.08 * effort)) for _ in range(3)]
        yield "attitude", {"time_boot_ms": boot_ms}
        if self.px4:
            yield "highres_imu", dict(time_usec=1000 * boot_ms, **motion(1, 1, float))
            estimator, names = "estimator_status", ("vel_ratio", "pos_horiz_ratio", "mag_ratio")
        else:
            yield "raw_imu", dict(time_usec=1000 * boot_ms, **motion(102, 1000, round))
            yield "scaled_imu2", dict(time_boot_ms=boot_ms, **motion(102, 1000, round))
            estimator = "ekf_status_report"
            names = ("velocity_variance", "pos_horiz_variance", "compass_variance")
        yield estimator, dict(zip(names, ratios, strict=True), flags=self.estimator_flags)
        levels = {f"vibration_{axis}": shaking * noise.uniform(0.7, 1.3) for axis in "xyz"}
        yield "vibration", dict(time_usec=1000 * boot_ms, **levels)
