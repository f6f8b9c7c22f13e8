"""What the update adds to a rank's memory, at the moments when that may be the most."""

from fractions import Fraction

from envhub.lightning_modules.memory.passes.activations import PassMemory, head_memory, pass_memory
from envhub.lightning_modules.memory.passes.model_cache import ModelCache
from envhub.lightning_modules.memory.plan import Plan
from envhub.lightning_modules.memory.strategies.sharding import Buffers
from envhub.lightning_modules.memory.weightless import FROZEN, Role, has_tied_head

Moment = dict[str, float]

_PIPELINE_ROWS = 8  # for each stage: a schedule has four passes, each with a state and a gradient


def update_moments(
    plan: Plan, cache: ModelCache, buffers: Buffers, tokens: int, longest: int
) -> dict[str, list[Moment]]:
    """The moments of each phase of the update, for packs of `tokens` and of depth `longest`."""
    models = cache.models(plan).models
    division = plan.sharding.division
    passes = {role: _pass(plan, cache, role, tokens, longest) for role in _with_passes(plan, cache)}
    trained = [memory for role, memory in passes.items() if role not in FROZEN]
    one_pack = sum(memory.kept for memory in trained)
    kept = one_pack * (division.stages - division.stage)
    peak = kept + max(memory.peak - memory.kept for memory in trained)
    peak = max(peak, *(memory.peak for memory in passes.values()))
    pictures = sum(memory.pictures for memory in trained)
    lasting = buffers.passes
    if division.stages > 1:
        lasting += _PIPELINE_ROWS * division.stages * sum(memory.row for memory in trained)

    def moment(activations: float, gradients: float, reducing: float = 0) -> Moment:
        parts = {"activations": activations, "pictures": pictures, "gradients": gradients}
        return parts | {"buffers": lasting + reducing}

    head = head_memory(models["policy"], tokens, plan.sharding.dtype)
    is_last = division.stage == division.stages - 1
    is_tied = has_tied_head(models["policy"])
    waiting = head.gradient * is_last * (is_tied or buffers.head is None)
    arriving = head.embedding_gradient * (division.stage == 0)
    others = kept - one_pack
    encoder = max(memory.encoder for memory in trained)
    loss = [moment(kept, 0), moment(others, 0) | {"pictures": pictures + encoder}]
    if is_last:
        loss.append(moment(kept, 2 * head.gradient) | {"logits": head.logits})
    if is_last and not waiting:
        loss.append(moment(kept, head.gradient, buffers.head or 0))
    backward = [
        moment(peak, waiting, buffers.layer),
        moment(others, waiting * (1 + is_tied) + arriving),
        moment(others, waiting * (not is_tied) + max(arriving, waiting), buffers.embedding),
    ]
    return {"loss": loss, "backward": backward, "step": [{"buffers": buffers.step}]}


def _with_passes(plan: Plan, cache: ModelCache) -> list[Role]:
    """The models whose passes count. Those of a copy of the policy need less than the policy's."""
    is_copy = "kl.reference" not in plan.spec.inputs
    return [role for role in cache.models(plan).models if not (role == "reference" and is_copy)]


def _pass(plan: Plan, cache: ModelCache, role: Role, tokens: int, longest: int) -> PassMemory:
    division = plan.sharding.division
    own_tokens = -(-tokens // division.context)
    layers = cache.layers(plan, role, own_tokens, longest)
    own = [layer for n, layer in enumerate(layers) if division.runs(Fraction(n, len(layers)))]
    model = cache.models(plan).models[role]
    recomputes = plan.spec.gradient_checkpointing
    return pass_memory(model, own, own_tokens, longest, plan.sharding.dtype, recomputes)
