"""Whom the dashboard takes for a suspect."""

from covey_gateway.dashboard.peers import peers_view
from covey_gateway.dashboard.sighting import Sighting
from covey_protocol.messages import PeerPresence
from tests.peers.circle import Circle


def test_a_peer_that_names_another_task_has_no_say_in_a_circle():
    sightings = {name: Sighting() for name in ("p0", "p1", "liar")}
    for name, sighting in sightings.items():
        task, dropped = ("other", ("p0",)) if name == "liar" else ("shop", ())
        for now in (0, 1):
            sighting.on_presence(PeerPresence(1, "", task, "0" * 16, "shell", dropped=dropped), now)
    rows = peers_view(sightings, Circle(dict.fromkeys(sightings)).roster, "", 1).peers
    assert [(row.state, row.suspect) for row in rows] == [("online", False)] * 3
