"""A fleet in memory with a monitor on its bus, all on the bus's clock."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from covey_gateway.dashboard.alert_book import Selection
from covey_gateway.dashboard.history import History
from covey_gateway.dashboard.observer import Observer
from covey_protocol.identity import Identity
from covey_protocol.messages import Alerts
from tests.dashboard.crowd import QUEUE, make_alert
from tests.fleet.memory import Fleet

ALERT_KEY = X25519PrivateKey.generate()


class Watching:
    """For a fleet that lists the monitor `laptop`. `published` holds all that the monitor sent."""

    date_at_zero = 1.8e9

    def watch(self, publish="public", retention_days=30):
        self.history, self.publish, self.published = History(None, retention_days), publish, []
        send = self.bus.publish

        def noting(packets):
            self.published += [packet for packet in packets if "/laptop/" in packet.topic]
            send(packets)

        self.bus.publish = noting
        self.start_dashboard()

    def date(self):
        return self.date_at_zero + self.bus.now

    def start_dashboard(self):
        self.observer = Observer(self.endpoint("laptop"), self.history, self.publish, self.date)
        self.bus.attach(self.observer)
        self.run_for(4)

    def stop_dashboard(self):
        self.observer.save()
        self.bus.detach("laptop")

    @property
    def picture(self):
        return self.observer.board.picture

    def row(self, name):
        return next(row for row in self.observer.board.rows() if row.name == name)

    def states(self):
        return {row.name: row.state for row in self.observer.board.rows()}

    def events(self, name):
        return [event.text for event in reversed(self.history.events("subject", name, 99))]

    def alert(self, name, *numbers, **facts):
        alerts = [make_alert(number, **({"time": self.date()} | facts)) for number in numbers]
        packet = self.bus.nodes[name].endpoint.announce(Alerts(QUEUE, alerts))
        self.bus.publish([packet])
        self.run_for(0.4)
        return packet

    def stored(self):
        found = self.observer.book.find(Selection(), 10**6)
        return sorted((each.device, each.alert.number) for each in found)


class Watched(Watching, Fleet):
    def __init__(self, publish="public", retention_days=30, **options):
        super().__init__(**options)
        self.identities["laptop"] = Identity("laptop", "monitor")
        self.amend()
        self.run_for(1)
        self.watch(publish, retention_days)

    def start_gateway(self, store, name="gateway"):
        gateway = super().start_gateway(store, name)
        gateway._outbox.calendar = lambda: 1.8e9 + self.bus.now
        return gateway
