"""Adding the turns of a later call of an agent to those that are already stored."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from envhub.agents.records.episodes import Trajectory, Turn
from envhub.agents.records.model_calls import ChatRecord, shared_length


def continued(earlier: Sequence[Trajectory], later: Iterable[Trajectory]) -> tuple[Trajectory, ...]:
    """Each agent's earlier turns and then its later turns, which get the next `clock`."""
    by_agent = {trajectory.agent: [*trajectory.turns] for trajectory in earlier}
    clock = 1 + max((turn.clock or 0 for t in earlier for turn in t.turns), default=-1)
    for trajectory in later:
        turns = by_agent.setdefault(trajectory.agent, [])
        if turns and trajectory.turns:
            turns[-1] = _with_late_results(turns[-1], trajectory.turns[0])
        for turn in trajectory.turns:
            before = next((t for t in reversed(turns) if t.aside == turn.aside), None)
            turns.append(replace(_sharing(turn, before), clock=clock or None))
    return tuple(Trajectory(tuple(turns), agent) for agent, turns in by_agent.items())


def _sharing(turn: Turn, before: Turn | None) -> Turn:
    """The turn with its prompt stored as a suffix to `before`, so that size stays linear."""
    if before and before.chat and (chat := turn.chat):
        chat = ChatRecord.of(before.chat, chat.prompt, chat.tools, chat.reply, chat.usage)
        turn = replace(turn, chat=chat)
    if before and before.tokens and (tokens := turn.tokens):
        prompt = tokens.prompt_ids
        kept = shared_length(before.tokens.ids, prompt)
        tokens = replace(tokens, earlier=before.tokens, kept=kept, suffix=prompt[kept:])
        turn = replace(turn, tokens=tokens)
    return turn


def _with_late_results(turn: Turn, following: Turn) -> Turn:
    """The turn with results that only the next prompt shows, as when calls wait for approval."""
    parts = turn.chat.reply.parts if turn.chat else None
    if not (parts and following.chat) or len(turn.results) == len(parts.calls):
        return turn
    shown = {m.call_id: m for m in following.chat.prompt if m.role == "tool"}
    results = [shown[call.id] for call in parts.calls if call.id in shown]
    if len(results) < len(parts.calls):
        return turn
    valid = turn.valid and not any(result.failed for result in results)
    return replace(turn, results=tuple(result.content for result in results), valid=valid)
