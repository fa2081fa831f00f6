"""What device.toml may not say."""

import pytest

from covey_device.settings import load_settings
from covey_models.errors import CoveyError

TABLES = {
    "a_minute": (2000, "[records]\na_minute = {}".format),
    "cluster": (16, '[peers]\ntask = "network"\ncluster = {}'.format),
    "commanders": (64, lambda count: f"[flight]\ncommanders = {['255/190'] * count}"),
    "sensors": (8, lambda count: '[[sensors]]\nport = "/dev/null"\ntask = "pump"\n' * count),
}


def load(folder, tables):
    (folder / "device.toml").write_text(f"format = 1\n[privacy]\n{tables}\n")
    return load_settings(folder)


@pytest.mark.parametrize("key", TABLES)
def test_a_setting_goes_up_to_its_limit_and_is_named_past_it(key, tmp_path):
    most, table = TABLES[key]
    load(tmp_path, table(most))
    with pytest.raises(CoveyError, match=key):
        load(tmp_path, table(most + 1))


def test_a_cart_may_not_capture_packets(tmp_path):
    with pytest.raises(CoveyError, match="captures no packets"):
        load(tmp_path, '[cart]\n[network]\ninterface = "wlan0"')


@pytest.mark.parametrize(
    "line", ["threshold = 0.66", "threshold = 11", "threshold = nan", "colluders = -1", "t = 0.8"]
)
def test_unsafe_terms_for_secure_sum_are_refused_by_name(tmp_path, line):
    with pytest.raises(CoveyError, match="secure_sum"):
        load(tmp_path, f"[secure_sum]\n{line}")
