"""Every model that a run has made, and which version of each task devices should use or try."""

from msgspec.structs import replace

from covey_gateway.store import Store
from covey_models.errors import CoveyError
from covey_models.metrics import Metrics
from covey_models.model import Model
from covey_models.records import Records
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.schema import Task
from covey_protocol.messages import SetTrial, Trial
from covey_protocol.reports import ModelInfo, TrialPlan

# Two runs' records differ, so their estimates may too, by this much beyond their margins.
_ESTIMATES_APART = 0.05


def _withdrawal(model: Model) -> Model:
    return Model(model.task, 0, bytes(len(model.packed_weights)), withdrawn=True)


class Catalogue:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.current = {task: self.get(n) for task, n in store.all("current", int).items()}
        self._withdrawn = {
            task: _withdrawal(self.get(n)) for task, n in store.all("withdrawn", int).items()
        }
        self.deployments = store.get("count", "deployments", int) or 0
        self.versions = store.all("model-digest", int)
        plans = store.all("trial", TrialPlan)
        self.trials = {task: (plan, self.get(plan.version)) for task, plan in plans.items()}

    @property
    def deployed(self) -> dict[str, Model]:
        """What devices are sent for each task: its current model, or word that it has none."""
        return self._withdrawn | self.current

    @property
    def known(self) -> dict[str, int | None]:
        """The version of each digest that a device may report. A withdrawal has none."""
        return {**self.versions, **{model.digest: None for model in self._withdrawn.values()}}

    def get(self, version: int) -> Model:
        model = self._store.get("model", version, Model)
        if model is None:
            raise CoveyError(f"there is no model {version}; `covey model list` shows them")
        return model

    def listing(self) -> list[ModelInfo]:
        in_use = {model.version for model in self.current.values()}
        trials = {plan.version: plan for plan, _ in self.trials.values()}
        alerts = self._store.alerts.counts_by_model()
        return [
            replace(info, current=n in in_use, trial=trials.get(n), alerts=alerts.get(n, 0))
            for n, info in enumerate(self._store.all("model-info", ModelInfo).values(), 1)
        ]

    def select(self, version: int) -> Model:
        """Call inside a transaction."""
        model, info = self.get(version), self._store.get("model-info", version, ModelInfo)
        assert info
        self.deployments += 1
        self._store.put("model-info", version, replace(info, accepted=True))
        self._store.put("count", "deployments", self.deployments)
        self._store.put("current", model.task.name, version)
        self.current[model.task.name] = model
        self.end_trial(model.task.name)
        return model

    def withdraw(self, task: str) -> None:
        """Call inside a transaction."""
        if model := self.current.pop(task, None):
            self.deployments += 1
            self._store.put("count", "deployments", self.deployments)
            self._store.put("withdrawn", task, model.version)
            self._store.delete("current", task)
            self._withdrawn[task] = _withdrawal(model)

    def set_trial(self, order: SetTrial) -> None:
        """A task has one trial. A further order for the same version adds to it."""
        model, named = self.get(order.version), order.devices or []
        task = model.task.name
        if self.current.get(task) == model:
            raise CoveyError(f"model {model.version} is already in use on every device")
        plan = TrialPlan(model.version, [], [])
        if task in self.trials and self.trials[task][0].version == model.version:
            plan = self.trials[task][0]
        if order.live:
            plan = replace(plan, live=sorted({*plan.live, *named}))
        elif order.devices is None:
            plan = replace(plan, shadow=None)
        else:
            shadow = None if plan.shadow is None else sorted({*plan.shadow, *named})
            plan = TrialPlan(model.version, [n for n in plan.live if n not in named], shadow)
        self._store.put("trial", task, plan)
        self.trials[task] = plan, model

    def end_trial(self, task: str) -> None:
        self._store.delete("trial", task)
        self.trials.pop(task, None)

    def trial_for(self, task: str, device: str) -> Trial:
        if task in self.trials:
            plan, model = self.trials[task]
            live = device in plan.live
            if live or plan.shadow is None or device in plan.shadow:
                return Trial(task, model, live)
        return Trial(task, None, False)

    def objection_to(self, task: Task, estimate: Metrics | None) -> str:
        """Whether the devices found a new model clearly worse than they found the one in use."""
        last = self.current.get(task.name)
        if not (last and last.task.schema == task.schema):
            return ""
        info = self._store.get("model-info", last.version, ModelInfo)
        bar = info.metrics if info else None
        if not (estimate and estimate.margin and bar and bar.margin):
            return ""
        if bar.accuracy - estimate.accuracy <= bar.margin + estimate.margin + _ESTIMATES_APART:
            return ""
        return f"far worse than model {last.version}, for which the devices found {bar.summary()}"

    def add(
        self,
        learned: Model,
        validation: Records | None,
        *,
        run: str,
        epsilon: float,
        objection: str = "",
        evaluation: Metrics | None = None,
    ) -> ModelInfo:
        """Keep a model. It goes into use unless there is an objection, or the last was better."""
        model, task = replace(learned, version=len(self.versions) + 1), learned.task
        metrics = model.evaluate(Encoder(task).encode(validation)) if validation else None
        last = self.current.get(task.name)
        if task.kind == "anomaly" and not model.weights.any():
            objection = "nothing rose above the noise; it needs more normal records"
        if task.baskets and not model.weights.any():
            objection = "nothing rose above the noise; it needs more baskets"
        if last and validation and metrics:
            if last.task.schema != task.schema:
                objection = f"it reads other columns than model {last.version}"
            elif not metrics.no_worse_than(
                bar := last.evaluate(Encoder(last.task).encode(validation))
            ):
                objection = (
                    f"worse than model {last.version}, which has {bar.summary()} on that file"
                )
        metrics = metrics or evaluation
        info = ModelInfo(model.version, task.name, run, epsilon, metrics, not objection, objection)
        self._store.put("model", model.version, model)
        self._store.put("model-info", model.version, info)
        self._store.put("model-digest", model.digest, model.version)
        self.versions[model.digest] = model.version
        if info.accepted:
            self.select(model.version)
        return info
