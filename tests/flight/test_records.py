"""The flight task's columns, from MAVLink."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey_device.sources.flight.frames import build_frame
from covey_device.sources.flight.messages import LAYOUTS, Layout
from covey_models.tasks.loading import load_task
from tests.flight.cable import overhear
from tests.flight.vehicle import Talker, Vehicle, heartbeat, heartbeats, merge

FLIGHT = Vehicle().frames()


def record_of(*messages):
    talker = Talker((1, 1))
    frames = [talker.say("heartbeat", type=2, autopilot=3), talker.say("attitude", time_boot_ms=1)]
    frames += [talker.say(name, **fields) for name, fields in messages]
    heard = overhear(enumerate([*frames, talker.say("attitude", time_boot_ms=2000)]))
    columns = load_task("flight").column_names()
    return {name: heard[name].item() for name in columns if not math.isnan(heard[name].item())}


def test_columns_are_in_the_tasks_units():
    fix = {"fix_type": 3, "eph": 120, "satellites_visible": 11, "lat": 470_000_000, "vel": 500}
    sensors = {"present": 0b1111, "enabled": 0b0111, "health": 0b0001}
    status = {f"onboard_control_sensors_{name}": bits for name, bits in sensors.items()}
    variances = ("velocity", "pos_horiz", "pos_vert", "compass")
    record = record_of(
        ("gps_raw_int", fix | {"time_usec": 1000}),
        ("global_position_int", {"lat": 470_002_000}),
        ("gps_raw_int", fix | {"time_usec": 1_001_000, "lat": 470_001_000}),
        ("raw_imu", {"zacc": -1500, "xgyro": 300, "ygyro": -400}),
        ("scaled_imu2", {"zacc": -1400}),
        ("vibration", {"vibration_x": 3, "vibration_y": 12, "clipping_0": 5}),
        ("vibration", {"vibration_x": 1, "clipping_0": 7, "clipping_1": 1}),
        ("sys_status", status | {"voltage_battery": 16_000, "current_battery": 100}),
        ("sys_status", status | {"voltage_battery": 15_200, "current_battery": 2150}),
        ("power_status", {"Vcc": 5050}),
        ("radio_status", {"rssi": 180}),
        ("ekf_status_report", {f"{name}_variance": n / 8 for n, name in enumerate(variances, 1)}),
    )
    expected = {"gps_fix": 3, "gps_satellites": 11, "gps_hdop": 1.2}
    expected |= {"gps_step_error": 11.12 - 5, "gps_estimate_gap": 11.12}
    expected |= {"velocity_innovation": 0.125, "position_innovation": 0.25}
    expected |= {"height_innovation": 0.375, "compass_innovation": 0.5}
    expected |= {"acceleration": 4.903, "rotation": 0.5, "imu_gap": 0.981, "unhealthy_sensors": 2}
    expected |= {"vibration": 12, "clipping": 3, "battery_sag": 5, "battery_current": 21.5}
    expected |= {"board_voltage": 5.05, "link_loss": 0, "radio_signal": 180}
    assert record == pytest.approx(expected, abs=0.002)
    assert list(expected) == load_task("flight").column_names()


def test_mavlinks_words_for_unknown_are_missing_values():
    record = record_of(
        ("gps_raw_int", {"fix_type": 1, "eph": 65535, "satellites_visible": 255}),
        ("sys_status", {"voltage_battery": 65535, "current_battery": -1}),
        ("radio_status", {"rssi": 255}),
        ("estimator_status", dict.fromkeys(["vel_ratio", "pos_horiz_ratio"], math.nan)),
    )
    zeros = ["height_innovation", "compass_innovation", "unhealthy_sensors", "link_loss"]
    assert record == {"gps_fix": 1, **dict.fromkeys(zeros, 0)}


@pytest.mark.parametrize("kind", [{}, {"px4": True}, {"version": 1}, {"signed": True}])
def test_a_flight_gives_a_record_each_second_and_no_finding(kind):
    heard = overhear(Vehicle(seconds=30, **kind).frames())
    assert np.diff(heard.times).tolist() == [1] * 28
    assert heard["vibration"][0] < 1 < heard["vibration"][14]
    assert heard["acceleration"].max() < 3 and not heard.findings


def test_records_do_not_depend_on_where_the_vehicle_is():
    elsewhere = overhear(Vehicle(home=(-33.9, 179.9999)).frames())
    np.testing.assert_allclose(elsewhere.values, overhear(FLIGHT).values, atol=0.03)


def test_lost_frames_show_as_link_loss():
    chance = random.Random(0)
    heard = overhear(frame for frame in FLIGHT if chance.random() < 0.7)
    assert heard["link_loss"].mean() == pytest.approx(30, abs=3)


def test_frames_that_come_again_are_no_loss():
    ours = Vehicle(station=None).frames()
    heard = overhear(frame for pair in zip(ours[3:], ours, strict=False) for frame in pair)
    assert not heard["link_loss"][1:].any()


def test_a_message_that_stops_goes_missing_and_does_not_freeze():
    still = Vehicle(without=("vibration",)).frames()
    heard = overhear([f for f in FLIGHT if f[0] < 20] + [f for f in still if f[0] >= 20])
    assert (np.isnan(heard["vibration"]) == (heard.times > 32)).all()


def test_another_vehicles_readings_are_left_out():
    both = merge(Vehicle(system=2, shaking_at=0, station=None).frames(), FLIGHT)
    np.testing.assert_array_equal(overhear(both, system=1).values, overhear(FLIGHT).values)


@pytest.mark.parametrize(
    ("sender", "kind", "autopilot"),
    [((255, 0), 0, 0), ((2, 1), 5, 3), ((1, 154), 26, 3), ((1, 191), 18, 8), ((250, 1), 6, 0)],
)
def test_equipment_is_not_taken_for_the_autopilot(sender, kind, autopilot):
    first = [(0, heartbeat(sender, kind=kind, autopilot=autopilot))]
    assert len(overhear(first + FLIGHT)) == len(overhear(FLIGHT))


def test_a_ground_station_alone_gives_no_record():
    assert len(overhear(heartbeats((255, 190), 0, 30))) == 0


@given(st.lists(st.tuples(st.sampled_from(sorted(LAYOUTS)), st.binary(max_size=64)), max_size=40))
def test_sound_frames_of_any_content_do_not_stop_the_records(messages):
    def frame(number, payload):
        raw = Layout("", number, LAYOUTS[number].crc_extra, f"all:{len(payload)}s")
        return 5, build_frame(raw, {"all": payload}, (1, 1), 0, 2)

    heard = overhear(merge(FLIGHT[:400], [frame(*message) for message in messages]))
    assert (heard.times > 6).sum() >= 3 and not np.isinf(heard.values).any()
