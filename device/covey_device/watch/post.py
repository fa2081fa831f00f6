"""A model at work on a source."""

from covey_device.sources.network.codes import CODES
from covey_device.sources.source import Observations
from covey_device.watch.evidence import readable
from covey_models.judge import Judge
from covey_models.model import Model
from covey_models.spelling import column_key
from covey_models.tasks.projection import Projection
from covey_models.tasks.schema import Column, Task
from covey_protocol.alerts import Severity


class Post:
    def __init__(self, model: Model, source: Task, *, shadow: bool) -> None:
        self.model, self.shadow = model, shadow
        self.judge, self.project = Judge(model), Projection(source.meanings, model.task)

    @property
    def severity(self) -> Severity:
        return "info" if self.shadow else "medium" if self.model.task.kind == "anomaly" else "high"

    def features_behind(self, kind: str, record: Observations) -> dict[str, float | str | None]:
        task, values = self.model.task, self.project(record.values)[:, 0]
        return {
            task.columns[index].name[:64]: self._in_words(task.columns[index], values[index])
            for index in self.judge.reasons(values, task.classes.index(kind))
        }

    def _in_words(self, column: Column, value: float) -> float | str | None:
        codes = CODES if self.model.task.source_name == "network" else {}
        words: dict[float, str] = dict(enumerate(codes.get(column_key(column.name), ())))
        return words.get(value, readable(column, value))
