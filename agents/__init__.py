"""Agents, episodes and the engine that plays them. Nothing here imports torch."""

from envhub.agents.agent import Agent
from envhub.agents.branching import Branching
from envhub.agents.demonstration import Demonstrator
from envhub.agents.engine import RolloutEngine, Workflow
from envhub.agents.evaluation import Summary, TypeSummary, summarise
from envhub.agents.file_memory import FileMemory
from envhub.agents.formats import (
    BareAction,
    Menu,
    PlainAnswer,
    ReAct,
    ReplyFormat,
    TaggedAction,
    ToolCalls,
)
from envhub.agents.grounding import Grounder
from envhub.agents.judges import Case, Judge, ModelJudge, RuleJudge
from envhub.agents.labelling import ExpertLabeller
from envhub.agents.memory import (
    FullHistory,
    Memory,
    Moment,
    Recall,
    RunningSummary,
    TokenBudget,
    Window,
)
from envhub.agents.messages import Message, Parts, ToolCall
from envhub.agents.mobile_use import MobileUse
from envhub.agents.model_calls import ChatRecord, Constraint, TokenRecord, Usage
from envhub.agents.multi_agent import MultiAgent
from envhub.agents.penalties import InvalidActionPenalty, LengthPenalty, RepetitionPenalty
from envhub.agents.players import ExpertPlayer, ModelPlayer, Move, Player, RandomPlayer
from envhub.agents.pool import EnvPool
from envhub.agents.records import Episode, Group, Task, Trajectory, Turn
from envhub.agents.rewards import (
    EnvReward,
    FormatReward,
    OutcomeReward,
    Reward,
    StepReward,
    SuccessBonus,
)
from envhub.agents.sampler import PromptTooLong, Reply, Request, Sampler
from envhub.agents.search.strategies import (
    MCTS,
    BeamSearch,
    BestOfN,
    DepthFirstSearch,
    GraphOfThoughts,
)
from envhub.agents.search.values import ModelValue, RolloutValue, ScoreValue, Value
from envhub.agents.session import Session
from envhub.agents.store import EpisodeStore
from envhub.agents.teams import FunctionWorkflow, Run, SolverJudge
from envhub.agents.views import as_messages, as_steps, as_text, as_tokens
from envhub.agents.workflows import EnvWorkflow, MultiTurn, SingleTurn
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
