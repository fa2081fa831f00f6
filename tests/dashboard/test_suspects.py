"""A device that flips its signs, seen from the page."""

from playwright.sync_api import expect

from covey.demo.fleet import create_fleet
from covey.planning import make_order
from covey.remote import connect
from covey_models.privacy.accountant import Budget
from covey_protocol.messages import RunSettings
from tests.dashboard.crowd import Crowd
from tests.dashboard.viewing import chromium, fetch, start_dashboard
from tests.defence.liars import make_false, multiplied
from tests.hosts import Services, free_port, wait_until
from tests.samples import TASK, plan

NAMES = [f"drone-{number}" for number in range(4)]


def test_a_suspect_shows_in_every_view_until_a_later_run_clears_it(disk):
    with Services(disk, free_port()) as services, chromium() as browser:
        create_fleet(services.root, services.port, TASK, {}, Budget(), {})
        crowd, run = Crowd(services.root, services.port, NAMES, rows=3000), plan(3, 0.4)
        services.start("broker")
        services.start("gateway")
        address, page = start_dashboard(services), browser.new_page()
        with crowd, connect(services.root / "fleet") as operator:
            for name in NAMES:
                crowd.start(name)
            wait_until(lambda: len(crowd.agents) == len(NAMES))
            make_false(crowd.agents["drone-2"], run, multiplied("flip signs"))
            operator.start(make_order(run, RunSettings(len(NAMES)), None))
            operator.follow(lambda status: None)

            page.goto(f"{address}#/training")
            expect(page.locator(".suspects tbody tr")).to_have_text(
                ["drone-2Impossible answerNothingNo records could give what it sent"]
            )
            page.locator(".suspects").get_by_role("link").click()
            expect(page.locator(".remarks")).to_contain_text("drone-2 sent an answer that no")
            page.goto(f"{address}#/")
            listed = page.locator(".lines li").filter(has_text="Suspect")
            expect(listed).to_contain_text("drone-2")
            assert b'device_suspect{device="drone-2"} 1.0' in fetch(f"{address}metrics")

            del crowd.agents["drone-2"]._trainee.answer
            operator.start(make_order(run, RunSettings(len(NAMES)), None))
            expect(listed).to_have_count(0)
