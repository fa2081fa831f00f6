"""The dashboard wired to its folder, the broker and a listening socket.

The calling thread hears the fleet. The web server and the webhook each have one of their own.
"""

import contextlib
import logging
import socket
import threading

from covey_gateway.dashboard import webhook
from covey_gateway.dashboard.guard import guarded
from covey_gateway.dashboard.history import History
from covey_gateway.dashboard.https import https_context
from covey_gateway.dashboard.login import load_login
from covey_gateway.dashboard.observer import Observer
from covey_gateway.dashboard.settings import DashboardSettings, is_loopback, own_folder
from covey_gateway.dashboard.web import AlertKey, Site
from covey_models.errors import CoveyError
from covey_protocol.beside import beside
from covey_protocol.endpoint import Endpoint
from covey_protocol.link import Link
from covey_protocol.membership import Membership, locked
from covey_protocol.roster import Roster
from covey_protocol.serving import serve
from covey_protocol.web import listen, web_server

_ELSEWHERE = "choose another --address or --port"

_log = logging.getLogger(__name__)


class _Keeper:
    """On the workstation, commands sign rosters in this folder while we run."""

    def __init__(self, membership: Membership) -> None:
        self._membership = membership

    def keep_roster(self, roster: Roster) -> None:
        self._membership.keep_later_roster(roster)

    def keep_certificate(self, certificate: bytes) -> None:
        """Monitors get theirs by copy."""


def address_of(listener: socket.socket, *, secure: bool = False) -> str:
    host, port = listener.getsockname()[:2]
    host = (
        socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    )
    return f"http{'s' * secure}://{host}:{port}/"


def run_dashboard(
    membership: Membership,
    settings: DashboardSettings,
    alert_key: AlertKey,
    stop: threading.Event,
    listener: socket.socket | None = None,
) -> None:
    folder = membership.folder
    login, beyond = load_login(folder), not is_loopback(settings.address)
    if (beyond or settings.names) and not login:
        raise CoveyError(
            "other machines could reach this dashboard, so it needs a login: "
            "run the same command with --set-login USER first"
        )
    names = {"localhost", *(name.lower() for name in settings.names)}
    if beyond:
        own = socket.gethostname().lower()
        names |= {settings.address.lower(), own, f"{own.partition('.')[0]}.local"}
    context = https_context(folder, settings, names) if beyond or settings.certificate else None
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(own_folder(folder)))
        bound = stack.enter_context(listener or listen(settings.address, settings.port, _ELSEWHERE))
        history = History(own_folder(folder), settings.retention_days)
        stack.callback(history.close)
        endpoint = Endpoint(membership.identity, membership.roster)
        observer = Observer(endpoint, history, settings.publish)
        site = Site(observer.board, history, observer.book, alert_key, stop)
        server = web_server(guarded(site.app(), names, login), context)
        jobs = [lambda: server.run([bound])]
        if settings.webhook:
            fleet, book = endpoint.roster.fleet, observer.book
            pager = webhook.Webhook(settings.webhook, fleet, history, book, alert_key.key)
            observer.notices.append(lambda: pager.problem)
            jobs.append(lambda: pager.run(stop))
        else:
            # A webhook that is added later starts with the alerts of its own time.
            history.forget(webhook.BOOKMARK)
        _log.info("the dashboard is at %s", address_of(bound, secure=context is not None))

        def see_link(link: Link) -> None:
            observer.link_problem = link.problem and f"No link to {link.address}: {link.problem}"
            if observer.wants_hub:
                observer.wants_hub = False
                link.redial()

        with beside("dashboard", jobs, stop):
            try:
                serve(observer, membership, stop, keeper=_Keeper(membership), see_link=see_link)
            finally:
                server.should_exit = True
        observer.save()
