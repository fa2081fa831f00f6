"""The root: it drives the run through the regions, and carries out the operator's commands."""

import logging
import math
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from covey_gateway.outbox import Outbox
from covey_gateway.root.catalogue import Catalogue
from covey_gateway.root.courier import Courier
from covey_gateway.root.description import describe
from covey_gateway.root.lookout import Lookout
from covey_gateway.root.regions import Regions
from covey_gateway.root.run import Run
from covey_gateway.root.schedules import Schedules
from covey_gateway.store import Store
from covey_models.errors import CoveyError
from covey_models.model import Model
from covey_models.privacy.randomness import RandomStream
from covey_protocol import messages
from covey_protocol.endpoint import Received
from covey_protocol.messages import MAX_TASKS, Reply
from covey_protocol.messages.commands import Withdraw
from covey_protocol.packets import Header
from covey_protocol.replay import DroppedError, RateLimit
from covey_protocol.reports import FleetStatus

_MODEL_RETRY_SECONDS = 20.0
# Each one costs a durable write.
_ALERT_MESSAGES_A_SECOND = 10
_LOOKS_A_SECOND = 20

_log = logging.getLogger(__name__)


class Root:
    def __init__(self, outbox: Outbox, store: Store, stream: RandomStream) -> None:
        self._endpoint, self._store, self._stream = outbox.endpoint, store, stream
        self.regions = Regions(outbox, store)
        self._catalogue = Catalogue(store)
        self._outbox, self._courier = outbox, Courier(outbox, store, self._catalogue)
        self._alert_rate = RateLimit(_ALERT_MESSAGES_A_SECOND)
        self._lookout, self._look_rate = Lookout(), RateLimit(_LOOKS_A_SECOND)
        self._run = Run.resume(store, self._catalogue)
        if self._run and not self._run.round.answered <= self.regions.devices.keys():
            self._run.start_round_over()
        self._schedules = Schedules(store)
        self._listed = {member.tag for member in self._endpoint.roster.members.values()}

    @property
    def _active_run(self) -> Run | None:
        return self._run if self._run and self._run.active else None

    def connected(self, now: float) -> None:
        for gateway in self.regions.states:
            self.regions.lose(gateway)
        if self._run:
            self._run.round.pause(now)

    def follow_roster(self) -> None:
        """What the revoked gave to the open round is taken out, by asking for it all again."""
        listed = {member.tag for member in self._endpoint.roster.members.values()}
        self.regions.follow_roster()
        self._courier.follow_roster(self.regions.devices)
        if self._run and not self._listed <= listed:
            self._run.start_round_over()
        self._listed = listed

    def tick(self, now: float) -> None:
        self.regions.tick(now)
        self._courier.tick(self.regions.devices, now)
        if not self._active_run:
            self._start_due()
        self._advance(now)

    def _admits(self, limit: RateLimit, sender: str, now: float) -> bool:
        try:
            limit.admit(sender, now)
        except DroppedError as reason:
            self._endpoint.dropped[str(reason)] += 1
            return False
        return True

    def show(self, look: messages.Look, header: Header, now: float) -> messages.Overview | None:
        if not self._admits(self._look_rate, header.sender, now):
            return None
        lookout, devices = self._lookout, self.regions.devices
        lookout.survey(devices, self._run, self._catalogue.known, now)
        run = self._run.report(devices) if self._run else None
        held = look.rounds if run and run.id == look.run and look.rounds <= len(run.history) else 0
        return messages.Overview(
            header.sequence,
            lookout.revision,
            now,
            self._outbox.calendar(),
            lookout.standings.since(look.revision),
            lookout.pulses.since(look.revision),
            run and replace(run, history=run.history[held:]),
            held,
            self._store.alerts.after(look.alerts_after),
            self._catalogue.listing() if look.models else None,
            self._dropped(),
        )

    def from_device(self, received: Received, now: float) -> None:
        name, message = received.header.sender, received.message
        if isinstance(message, messages.Receipt):
            self._courier.on_receipt(self.regions.devices[name], message)
        elif isinstance(message, messages.Alerts):
            if not self._admits(self._alert_rate, name, now):
                return
            for alert in self._store.alerts.keep(name, message):
                _log.warning("alert from %s: %r, %s", name, alert.kind, alert.severity)
            kept = messages.AlertsKept(message.queue, [alert.number for alert in message.alerts])
            self._outbox.tell_device(name, received.header.session, kept)

    def from_gateway(self, received: Received, now: float) -> None:
        gateway, run = received.header.sender, self._run
        match message := received.message:
            case messages.Report():
                self._on_report(received.header, message, now)
            case messages.Endorsement():
                self.regions.on_endorsement(gateway, message)
            case messages.Beacon(online=False):
                self.regions.lose(gateway)
            case messages.Sum():
                if reason := (run.take(gateway, message) if run else "late"):
                    self._endpoint.dropped[reason] += 1
                elif run and run.round.is_over(now):
                    self._advance(now)

    def _on_report(self, header: Header, report: messages.Report, now: float) -> None:
        regions, gateway, run = self.regions, header.sender, self._active_run
        returned = regions.on_report(header, report, now)
        if returned is None:
            return
        self._courier.visit(news.name for news in report.devices)
        offered = regions.states[gateway].models_offered
        for task, model in self._catalogue.deployed.items():
            if (
                report.models.get(task) != model.digest
                and now - offered.get(task, -math.inf) > _MODEL_RETRY_SECONDS
            ):
                offered[task] = now
                regions.tell(gateway, messages.Deploy(model, self._catalogue.deployments))
        if report.run != (run.id if run else None):
            regions.tell(gateway, run.call(gateway) if run else messages.RunEnded())
        if run:
            for device in returned:
                run.round.reconnected(device.name)
            for news in report.devices:
                if (
                    news.status
                    and news.status.refusal
                    and run.round.awaited.get(news.name) == gateway
                ):
                    run.round.excuse(news.name)

    def _advance(self, now: float) -> None:
        run, regions = self._active_run, self.regions
        used_up = run and run.is_used_up(regions.devices)
        if run and (run.round.is_over(now) or used_up or run.is_stalled(now)):
            number, before = run.round.number, self._catalogue.deployments
            with self._store.transaction():
                if run.round.is_over(now):
                    run.close_round(regions.devices)
                    run.tempo.note_round(now)
                elif used_up:
                    run.end_used_up()
                else:
                    run.cut_short()
                refresh = number > 0 and regions.upper.count_round()
            if self._catalogue.deployments != before:
                self._deploy(self._catalogue.current[run.plan.task.name])
            if not run.active:
                regions.tell_all(messages.RunEnded())
            if refresh:
                regions.propose_refresh()
        if run and run.active and (due := run.round.recruit(regions.devices, self._stream, now)):
            regions.tell_all(run.order(due, now))

    def _deploy(self, model: Model) -> None:
        self.regions.tell_fleet(messages.Deploy(model, self._catalogue.deployments))
        for state in self.regions.states.values():
            state.models_offered.pop(model.task.name, None)
        self._courier.visit(self.regions.devices)

    def carry_out(self, command: messages.Message, sequence: int) -> Reply:
        try:
            match command:
                case messages.ListModels():
                    return Reply(sequence, models=self._catalogue.listing())
                case messages.GetModel():
                    return Reply(sequence, model=self._catalogue.get(command.version))
                case messages.Select():
                    self._check_room_for(self._catalogue.get(command.version).task.name)
                    with self._store.transaction():
                        model = self._catalogue.select(command.version)
                    self._deploy(model)
                    return Reply(sequence, models=self._catalogue.listing())
                case Withdraw() if command.task in self._catalogue.current:
                    with self._store.transaction():
                        self._catalogue.withdraw(command.task)
                    self._deploy(self._catalogue.deployed[command.task])
                case messages.SetTrial():
                    self._check_known(command.devices or ())
                    self._catalogue.set_trial(command)
                    self._courier.visit(self.regions.devices)
                case messages.EndTrial():
                    self._catalogue.end_trial(command.task)
                    self._courier.visit(self.regions.devices)
                case messages.ListAlerts():
                    return Reply(sequence, alerts=self._store.alerts.listing(command))
                case messages.SendErrands():
                    self._check_known(command.requests)
                    self._courier.accept(command, self.regions.devices)
                    return Reply(sequence)
                case messages.GetReceipts():
                    return Reply(sequence, receipts=self._courier.receipts(command.id))
                case messages.Start() if not (self._run and self._run.id == command.run):
                    self._start(command)
                case messages.Stop() if (run := self._active_run) and run.id == command.run:
                    if run.settings.every:
                        self._schedules.end(run.plan.task.name)
                    run.stop()
                    self.regions.tell_all(messages.RunEnded())
                case messages.EndSchedule():
                    self._schedules.end(command.task)
        except CoveyError as error:
            return Reply(sequence, error=str(error))
        return Reply(sequence, status=self.status())

    def _check_known(self, devices: Iterable[str]) -> None:
        for name in (name for name in devices if name not in self.regions.devices):
            raise CoveyError(f"the fleet has no device {name!r}; `covey fleet status` lists them")

    def _check_room_for(self, task: str) -> None:
        if len({task, *self._catalogue.deployed}) > MAX_TASKS:
            raise CoveyError(f"a fleet has at most {MAX_TASKS} tasks; reuse a task's name")

    def _start(self, order: messages.Start) -> None:
        if run := self._active_run:
            raise CoveyError(f"run {run.id} has not ended; wait for it, or `covey train stop`")
        self._check_room_for(order.plan.task.name)
        for name in order.settings.sensitivity.keys() - self._endpoint.roster.gateways.keys():
            raise CoveyError(f"the fleet has no gateway {name!r}; `covey fleet status` lists them")
        if order.settings.sensitivity and order.plan.secure_sum:
            raise CoveyError("under secure sum all devices pay alike; leave out --sensitivity")
        with self._store.transaction():
            run = Run.begin(order, self._store, self._catalogue, self._stream)
            self._schedules.note_start(order, self._outbox.calendar())
        self._run = run
        for device in self.regions.devices.values():
            device.forgive()
        if not order.settings.sensitivity:
            self.regions.tell_all(run.call(""))
            return
        for gateway in self.regions.states:
            self.regions.tell(gateway, run.call(gateway))

    def _start_due(self) -> None:
        if order := self._schedules.due(self.regions.devices, self._outbox.calendar()):
            # A gateway may have been revoked since the schedule was made.
            gateways, settings = self._endpoint.roster.gateways, order.settings
            listed = {name: s for name, s in settings.sensitivity.items() if name in gateways}
            try:
                self._start(replace(order, settings=replace(settings, sensitivity=listed)))
            except CoveyError as error:
                _log.error("the schedule of task %s has ended: %s", order.plan.task.name, error)
                self._schedules.end(order.plan.task.name)

    def status(self) -> FleetStatus:
        devices, reports = self.regions.devices, [s.report for s in self.regions.states.values()]
        versions = self._catalogue.known
        return FleetStatus(
            self._run.report(devices) if self._run else None,
            [describe(device, self._active_run, versions) for device in devices.values()],
            sum(report.bytes_sent for report in reports),
            self._dropped(),
            self._schedules.reports(devices, self._outbox.calendar()),
        )

    def _dropped(self) -> dict[str, int]:
        counts = (Counter(state.report.dropped) for state in self.regions.states.values())
        return dict(sum(counts, Counter[str]()))
