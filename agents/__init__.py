"""Agents, episodes and the engine that plays them. Nothing here imports torch."""

from envhub.agents.players.demonstrator import Demonstrator, ExpertLabeller
from envhub.agents.players.player import ExpertPlayer, ModelPlayer, Move, Player, RandomPlayer
from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.file_memory import FileMemory
from envhub.agents.prompting.formats import (
    BareAction,
    Menu,
    PartsFormat,
    PlainAnswer,
    ReAct,
    ReplyFormat,
    TaggedAction,
    ToolCalls,
)
from envhub.agents.prompting.grounding import Grounder
from envhub.agents.prompting.memory import (
    FullHistory,
    Memory,
    Moment,
    TokenBudget,
    Window,
)
from envhub.agents.prompting.mobile_use import MobileUse
from envhub.agents.prompting.protocols import EvalProtocol
from envhub.agents.prompting.recall import Recall
from envhub.agents.prompting.written_memories import RewrittenMemory, RunningSummary, TokenSummary
from envhub.agents.records.episodes import Episode, Group, Task, Trajectory, Turn
from envhub.agents.records.messages import Message, Parts, ToolCall
from envhub.agents.records.model_calls import ChatRecord, Constraint, TokenRecord, Usage
from envhub.agents.records.views import as_messages, as_steps, as_text, as_tokens
from envhub.agents.runtime.engine import RolloutEngine, Workflow
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import PromptTooLong, Reply, Request, Sampler
from envhub.agents.scoring.info_means import InfoSummary
from envhub.agents.scoring.judges import Case, Judge, ModelJudge, RuleJudge
from envhub.agents.scoring.penalties import InvalidActionPenalty, LengthPenalty, RepetitionPenalty
from envhub.agents.scoring.rewards import (
    EnvReward,
    FormatReward,
    InfoReward,
    OutcomeReward,
    Reward,
    StepReward,
    SuccessBonus,
)
from envhub.agents.scoring.summaries import Summary, TypeSummary, summarise
from envhub.agents.search.strategies import (
    MCTS,
    BeamSearch,
    BestOfN,
    DepthFirstSearch,
    GraphOfThoughts,
)
from envhub.agents.search.values import ModelValue, RolloutValue, ScoreValue, Value
from envhub.agents.storage.store import EpisodeStore
from envhub.agents.workflows.branching import Branching
from envhub.agents.workflows.env_workflows import EnvWorkflow, MultiTurn, SingleTurn
from envhub.agents.workflows.function_workflows import FunctionWorkflow, Run, SolverJudge
from envhub.agents.workflows.multi_agent import MultiAgent
from envhub.images import Image

__all__ = [
    "MCTS",
    "Agent",
    "BareAction",
    "BeamSearch",
    "BestOfN",
    "Branching",
    "Case",
    "ChatRecord",
    "Constraint",
    "Demonstrator",
    "DepthFirstSearch",
    "EnvPool",
    "EnvReward",
    "EnvWorkflow",
    "Episode",
    "EpisodeStore",
    "EvalProtocol",
    "ExpertLabeller",
    "ExpertPlayer",
    "FileMemory",
    "FormatReward",
    "FullHistory",
    "FunctionWorkflow",
    "GraphOfThoughts",
    "Grounder",
    "Group",
    "Image",
    "InfoReward",
    "InfoSummary",
    "InvalidActionPenalty",
    "Judge",
    "LengthPenalty",
    "Memory",
    "Menu",
    "Message",
    "MobileUse",
    "ModelJudge",
    "ModelPlayer",
    "ModelValue",
    "Moment",
    "Move",
    "MultiAgent",
    "MultiTurn",
    "OutcomeReward",
    "Parts",
    "PartsFormat",
    "PlainAnswer",
    "Player",
    "PromptTooLong",
    "RandomPlayer",
    "ReAct",
    "Recall",
    "RepetitionPenalty",
    "Reply",
    "ReplyFormat",
    "Request",
    "Reward",
    "RewrittenMemory",
    "RolloutEngine",
    "RolloutValue",
    "RuleJudge",
    "Run",
    "RunningSummary",
    "Sampler",
    "ScoreValue",
    "Session",
    "SingleTurn",
    "SolverJudge",
    "StepReward",
    "SuccessBonus",
    "Summary",
    "TaggedAction",
    "Task",
    "TokenBudget",
    "TokenRecord",
    "TokenSummary",
    "ToolCall",
    "ToolCalls",
    "Trajectory",
    "Turn",
    "TypeSummary",
    "Usage",
    "Value",
    "Window",
    "Workflow",
    "as_messages",
    "as_steps",
    "as_text",
    "as_tokens",
    "summarise",
]
