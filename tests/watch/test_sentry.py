"""From records to alerts: grouping, rate limits, and what an alert says."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.structs import replace

from covey_device.sources.network.files import read_capture
from covey_device.sources.source import Finding, Observations
from covey_device.watch import evidence
from covey_device.watch.episodes import MAX_ALERTS_A_MINUTE
from covey_device.watch.post import Post
from covey_device.watch.sentry import Sentry
from covey_models.model_file import starter_model
from covey_models.tasks.schema import MAX_COLUMNS, Number
from covey_protocol.alerts import MAX_EVIDENCE_BYTES, open_evidence, seal_for_operator
from tests.network import wire
from tests.watch.sensing import FRIEND, PROBE, STRANGER, classifier, scan, seen


@pytest.fixture
def sentry():
    sentry = Sentry(PROBE, 0.001)
    sentry.posts = [Post(classifier(version=7), PROBE, shadow=False)]
    return sentry


def findings(now, *kinds):
    found = [Finding(kind, now, {"metres": 300.0}, "it moved") for kind in kinds]
    return Observations(np.empty((2, 0)), np.empty(0), findings=found)


def test_an_alert_names_its_host_and_features_and_the_journal_gets_no_address(sentry, caplog):
    [alert] = sentry.observe(seen(20, 1).followed_by(scan(5, 2)), 2)
    assert (*alert.cause, alert.severity) == ("probe", "scan", 7, False, "high")
    assert (alert.count, alert.time, alert.details.hosts) == (5, 2, {STRANGER: 5})
    assert alert.details.features == {"ports": 95}
    rows = [dict(zip(alert.evidence.columns, row, strict=True)) for row in alert.evidence.rows]
    marked = [(row["seconds"], row["flagged"], row["source"]) for row in rows]
    assert marked == [(-1, 0, FRIEND)] * 20 + [(0, 1, STRANGER)] * 5
    [entry] = caplog.records
    assert (entry.COVEY_ALERT, entry.COVEY_COUNT) == ("scan", 5)
    assert STRANGER not in str(vars(entry))


def test_an_alert_gives_coded_network_features_in_words(tmp_path):
    probes = [(n / 100, wire.tcp(STRANGER, 9, FRIEND, n, wire.FIN | wire.SYN)) for n in range(5)]
    (path := tmp_path / "probes.pcap").write_bytes(wire.capture(probes))
    [flows], starter = read_capture(path, print), starter_model("network")
    sentry = Sentry(starter.task, 0.001)
    sentry.posts = [Post(starter, starter.task, shadow=False)]
    [alert] = sentry.observe(flows, 0)
    assert alert.details.features["opening"] == "impossible-flags"


def test_stray_hits_are_no_alert_but_three_together_are(sentry):
    assert not any(sentry.observe(scan(1, now), now) for now in range(0, 600, 6))
    [alert] = sentry.observe(scan(2, 601), 601)
    assert (alert.count, alert.time) == (3, 594)


def test_a_busy_source_needs_more_hits(sentry):
    assert not sentry.observe(seen(2000, 1).followed_by(scan(12, 1)), 1)
    assert sentry.observe(scan(1, 2), 2)


def test_a_long_attack_gives_few_alerts_that_count_every_record(sentry):
    raised = {now: found for now in range(1000) if (found := sentry.observe(scan(4, now), now))}
    assert [*raised] == [0, 10, 30, 70, 150, 310, 610, 910]
    alerts = [alert for found in [*raised.values(), sentry.close(1000)] for alert in found]
    assert sum(alert.count for alert in alerts) == 4000
    assert max(len(alert.evidence.rows) for alert in alerts) < evidence.MAX_RECORDS + 100


def test_the_evidence_of_the_widest_sensor_fits_a_message_and_opens():
    columns = tuple(Number(f"c{n}", (0, 1), spread=1) for n in range(MAX_COLUMNS))
    recent = evidence.RecentRecords(replace(PROBE, columns=columns))
    records = Observations(np.random.default_rng(0).random((MAX_COLUMNS, 200)), np.zeros(200))
    recent.add(records)
    key, pinned = X25519PrivateKey.generate(), recent.pin(records.take(np.arange(99)), 0, 0)
    sealed = seal_for_operator(key.public_key().public_bytes_raw(), pinned)
    assert len(sealed) < MAX_EVIDENCE_BYTES / 2 and open_evidence(key, sealed) == pinned


def test_a_new_attack_after_a_calm_is_told_at_once(sentry):
    for now in range(200):
        sentry.observe(scan(4, now), now)
    assert sentry.observe(scan(4, 240), 240)


def test_a_plain_check_alerts_at_once_with_no_model():
    [alert] = Sentry(PROBE, 0.001).observe(findings(5, "gps-jump"), 5)
    assert (alert.cause.model, alert.severity, alert.details.note) == (None, "critical", "it moved")


def test_the_rate_limit_delays_alerts_and_loses_none(sentry):
    kinds = [f"check {n}" for n in range(MAX_ALERTS_A_MINUTE + 5)]
    first = sentry.observe(findings(0, *kinds), 0)
    assert len(first) == MAX_ALERTS_A_MINUTE and not sentry.observe(findings(59), 59)
    later = sentry.observe(findings(61), 61)
    assert sorted(alert.cause.kind for alert in first + later) == sorted(kinds)


def test_shadows_cannot_use_up_the_limit_of_the_model_in_use(sentry):
    [live] = sentry.posts
    sentry.posts = [Post(classifier(version=n), PROBE, shadow=True) for n in range(40)]
    assert [a.severity for a in sentry.observe(scan(5, 0), 0)] == ["info"] * MAX_ALERTS_A_MINUTE
    sentry.posts = [live]
    assert [alert.severity for alert in sentry.observe(scan(5, 1), 1)] == ["high"]
