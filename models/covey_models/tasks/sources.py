"""Whether a task can be trained on what a real fleet gathers."""

from covey_models.errors import CoveyError
from covey_models.tasks.loading import load_task
from covey_models.tasks.projection import Projection
from covey_models.tasks.schema import CART, Task


def check_source(task: Task) -> None:
    """Else the run would spend the budget of sensed records on columns that they do not have."""
    source = task.source_name
    if task.name == CART and task == load_task(CART):
        raise CoveyError(
            f"the built-in {CART} has the demo's made-up items; draft a task with your own: "
            "`covey task init SAMPLE --basket COLUMN --item COLUMN`"
        )
    if source in ("network", "flight"):
        for name in Projection(load_task(source).meanings, task).lacking:
            raise CoveyError(
                f"task {task.name} reads the {source} source, which has no column {name!r}; "
                "remove the column, or give the task another name and source"
            )
