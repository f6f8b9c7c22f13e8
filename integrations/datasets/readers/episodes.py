"""Reading EnvHub's own episodes, from a store, a run's folder or JSONL."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from envhub import registry
from envhub.agents import Agent, Message
from envhub.agents.prompting.play_settings import PlaySettings
from envhub.agents.records.episodes import Episode, Trajectory, Turn, moves_among
from envhub.agents.runtime.session import EnvTraits
from envhub.components import changed_fields
from envhub.errors import ConfigError, EnvHubError
from envhub.gui.actions import Action, BadAction
from envhub.integrations.datasets.gui_steps import NO_ACTION, mobile_call
from envhub.integrations.datasets.images import image_size
from envhub.integrations.datasets.play_settings import with_agent
from envhub.integrations.datasets.prompts import build_samples, task_context, window_of, windowed
from envhub.integrations.datasets.recordings import ReadContext, RecordedStep, Recording, Sample
from envhub.integrations.exports.phases import why_excluded
from envhub.integrations.exports.sources import read_entries


def read_stored_episodes(path: Path, context: ReadContext) -> Iterator[Recording]:
    """A recording for each trajectory of each episode."""
    traits_of = cache(_traits)
    for entry in context.until_cut(read_entries(path)):
        episode = entry.episode
        excluded = why_excluded(entry.phase, context.phase)
        for trajectory in episode.trajectories or (Trajectory(()),):
            reasons = {"an opponent's": trajectory.player, "the episode faulted": episode.faulted}
            problem = excluded or next((reason for reason, holds in reasons.items() if holds), "")
            samples: Sequence[Sample | None] = [None] * len(trajectory.turns)
            settings = episode.settings
            if not problem and all(turn.chat for turn in trajectory.turns):
                samples = _recorded(episode, trajectory.turns, context)
            elif not problem:
                samples = _rebuilt(episode, trajectory, traits_of(episode.task.env), context)
                settings = with_agent(settings, context.agent)
            is_labeled = all(turn.expert_reply is not None for turn in trajectory.turns)
            pairs = enumerate(zip(trajectory.turns, samples, strict=True), 1)
            yield Recording(
                source=f"{path}, episode {entry.id}",
                task=f"{episode.task.env}/{episode.task.id}",
                start=f"{episode.task.seed}/{trajectory.agent}",
                goal=episode.instruction,
                score=episode.score_of(trajectory),
                failed=episode.failed and not is_labeled,
                settings=settings,
                steps=[_step(n, turn, sample, problem) for n, (turn, sample) in pairs],
            )


def _step(index: int, turn: Turn, sample: Sample | None, problem: str) -> RecordedStep:
    if turn.expert_reply == "":
        sample = None
        problem = problem or "the expert had no way left to win"
    elif sample and turn.expert_reply is not None:
        sample = replace(sample, reply=Message("assistant", turn.expert_reply))
    action_type = ""
    in_pixels = False
    with suppress(BadAction):
        action = Action.parse(turn.action)
        action_type = "" if turn.is_corrected else action.action_type
        has_point = turn.image is not None and (action.x, action.start_x) != (None, None)
        in_pixels = bool(has_point and sample and not mobile_call(sample.reply.content))
    if turn.is_corrected and sample and turn.image:  # it may name a point
        in_pixels = not mobile_call(sample.reply.content)
    ran = turn.valid and turn.well_formed and turn.finish_reason == "stop"
    return RecordedStep(
        index=index,
        sample=sample,
        problem="" if sample else problem or NO_ACTION,
        action_type=action_type,
        success=turn.is_corrected or ran,
        in_pixels=in_pixels,
    )


def _recorded(episode: Episode, turns: Sequence[Turn], context: ReadContext) -> list[Sample]:
    agent = context.agent
    samples = []
    if turns and replace(agent, history=None, memory=None, screenshots=None) != Agent():
        context.note("Recorded prompts keep their wording: only history and screenshots alter them")
    if window_of(agent) is not None:
        _check_is_chat(episode, agent)
    for number, turn in enumerate(turns):
        assert turn.chat is not None
        sample = Sample(turn.chat.prompt, turn.chat.reply, turn.chat.tools)
        samples.append(_within(window_of(agent), sample, episode, turns[: number + 1]))
    return samples


def _check_is_chat(episode: Episode, agent: Agent) -> None:
    """Reject another window for prompts whose history is part of one message."""
    if not episode.settings:
        return
    played = PlaySettings.from_json(episode.settings, "an episode's settings").agent
    wanted = changed_fields(agent)
    is_same = all(played.get(name) == wanted.get(name) for name in ("history", "memory"))
    if not is_same and "{history}" in str(played.get("turn_prompt")):
        raise ConfigError(
            f"history can't shorten the prompts of {episode.task.env}, whose turn_prompt has "
            "{history}: leave it out, or play the episodes with that history"
        )


def _within(window: int | None, sample: Sample, episode: Episode, turns: Sequence[Turn]) -> Sample:
    """The sample that an agent with this window would have had in the last of `turns`."""
    prompt = sample.prompt
    goal = episode.instruction
    if window is None or sum(message.role == "assistant" for message in prompt) <= window:
        return sample
    if len(moves_among(turns)) < len(turns) or any("<tool_response>" in m.content for m in prompt):
        raise ConfigError(
            f"history can't shorten the prompts of {episode.task.env}, which hold summaries or "
            "tools written as text: leave it out, or play the episodes with that history"
        )
    kept = 1 if prompt[0].role == "system" else 0
    is_phone = "mobile_use" in prompt[0].content or any(mobile_call(t.reply) for t in turns)
    prompt = windowed(prompt, window, kept + 1 if is_phone else kept)
    if _loses_page(sample.prompt, prompt, turns[-window - 2 :]):
        raise ConfigError(
            f"history would cut off the page that unchanged_text stands for in {episode.task.env}: "
            "leave it out, or play the episodes with that history"
        )
    if not (is_phone or any(goal in message.content for message in prompt[: kept + 1])):
        task = f"Your task: {goal}".strip()
        system = f"{prompt[0].content}\n\n{task}" if kept else task
        prompt = (replace(prompt[0], role="system", content=system, images=()), *prompt[kept:])
    return replace(sample, prompt=prompt)


def _loses_page(whole: Sequence[Message], short: Sequence[Message], turns: Sequence[Turn]) -> bool:
    """Whether `short` lacks a repeated page. `turns` start with the last one that is cut off."""
    if len(turns) < 2 or turns[0].observation != turns[1].observation:
        return False
    page = turns[0].observation
    return any(page in m.content for m in whole) and not any(page in m.content for m in short)


def _rebuilt(
    episode: Episode, trajectory: Trajectory, traits: EnvTraits | None, context: ReadContext
) -> list[Sample | None]:
    """Samples for turns without prompts. A script's bare action is put in the agent's format."""
    if traits is None:
        context.note(
            f"Episodes of {episode.task.env} have no recorded prompts, and are written without "
            "its guide: play them again, or give --system-prompt"
        )
    traits = traits or EnvTraits()
    turns = trajectory.turns
    screen = next((image_size(turn.image) for turn in turns if turn.image), traits.screen)
    reply_format = context.agent.format_for(traits.tools)
    menu = context.agent.menu(traits.tools, screen)
    moves = dict[int, Turn]()
    for number, turn in enumerate(turns):
        with suppress(BadAction):
            is_bare = turn.reply == turn.action and not (turn.chat or turn.tokens)
            reply = reply_format.write(menu.split(turn.action), menu) if is_bare else turn.reply
            if not turn.aside:
                moves[number] = replace(turn, reply=reply)
    prompt_context = replace(
        task_context(episode.instruction),
        guide=traits.guide,
        tools=traits.tools,
        returns_results=traits.returns_results,
        needs_action_list=traits.needs_action_list,
        screen=screen,
        apps=traits.apps,
    )
    samples = build_samples(context.agent, prompt_context, list(moves.values()))
    built = dict(zip(moves, samples, strict=True))
    return [
        Sample(turn.chat.prompt, turn.chat.reply, turn.chat.tools) if turn.chat else built.get(n)
        for n, turn in enumerate(turns)
    ]


def _traits(env_id: str) -> EnvTraits | None:
    """A simulated environment's traits. An id from a file must not get a module imported."""
    with suppress(EnvHubError):
        make = None if ":" in env_id else registry.maker(env_id, {})
        if make and registry.makes_simulated(env_id, make):
            with closing(make()) as env:
                return EnvTraits.of(env)
    return None
