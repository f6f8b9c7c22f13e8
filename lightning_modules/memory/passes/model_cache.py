"""Building and tracing each model only once, while the settings around it change."""

from envhub.lightning_modules.memory.passes.layer_trace import LayerMemory, trace_layers
from envhub.lightning_modules.memory.plan import Plan
from envhub.lightning_modules.memory.weightless import (
    FROZEN,
    Role,
    WeightlessModels,
    build_models,
    narrowed,
)


class ModelCache:
    """For plans that name the same models, and freeze the same parts of them."""

    def __init__(self) -> None:
        self._models: dict[object, WeightlessModels] = {}
        self._layers: dict[object, list[LayerMemory]] = {}

    def models(self, plan: Plan) -> WeightlessModels:
        key = (repr(plan.spec.lora), plan.sharding.pass_dtype)
        if key not in self._models:
            self._models[key] = build_models(plan.spec, plan.sharding.pass_dtype)
        return self._models[key]

    def layers(self, plan: Plan, role: Role, tokens: int, longest: int) -> list[LayerMemory]:
        model = self.models(plan).models[role]
        parts = plan.sharding.division.tensor
        key = (model, parts, tokens, longest)
        if key not in self._layers:
            own = narrowed(model, plan.spec, role, parts) if parts > 1 else model
            dtype = plan.sharding.dtype
            self._layers[key] = trace_layers(own, tokens, longest, dtype, role not in FROZEN)
        return self._layers[key]
