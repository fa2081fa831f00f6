"""A gateway that is stopped leaves all of its state in one file."""

from covey.demo.fleet import create_fleet
from covey_models.privacy.accountant import Budget
from covey_models.tasks.loading import load_task
from tests.hosts import Services, free_port, wait_until


def test_no_write_ahead_log_outlives_a_gateway(tmp_path):
    with Services(tmp_path, free_port()) as services:
        create_fleet(tmp_path, services.port, load_task("network"), {}, Budget())
        gateway, log = services.start("gateway"), tmp_path / "gateway" / "gateway.db-wal"
        wait_until(lambda: "no link" in services.log("gateway"))
        assert log.exists()
        gateway.terminate()
        assert gateway.wait() == 0
        assert not log.exists()
