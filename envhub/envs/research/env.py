"""The research environment, its scoring, and the layouts of multi-hop question sets."""

import re
import string
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Literal

from envhub.contract import Split
from envhub.envs.generated_tasks import GeneratedTasks
from envhub.envs.research import generator
from envhub.errors import ConfigError
from envhub.io.tables import Row, read_rows, texts_of
from envhub.tools import Attempt, Corpus, tool
from envhub.tools.answers import plain_characters
from envhub.tools.env import Servers, ToolEnv
from envhub.tools.tasks import QUESTIONS, Files, FileTasks, Location, TaskFileLayout, read_tasks
from envhub.validation import validated

# What makes 3.5, 1/2, -5, C++, C# and B- differ from their bare forms is kept.
_PUNCTUATION = re.compile(
    r"(?P<kept>(?<=\d)[./](?=\d)|(?<!\w)-(?=\d)|(?<=[a-z])[+#]+(?!\w)|(?<=\b[a-z])-(?=\W*$))"
    f"|[{re.escape(string.punctuation)}]"
)
_YES_OR_NO = (["yes"], ["no"], ["noanswer"])
_CONTEXTS = ("context", "paragraphs")


class ResearchEnv(ToolEnv):
    """Search and read, and then answer in a few words.

    Args:
        split: `train`, `val`, `test` or `all`.
        data_dir: A file or folder of questions: HotpotQA, 2WikiMultihopQA, MuSiQue, FlashRAG, or
            the columns `question` and `answer`. By default, questions and corpus are generated.
        corpus: A file or folder of documents. By default, the paragraphs of all the questions.
        metric: `exact` match, or the `f1` of the words.
        mcp_servers: MCP servers whose tools are offered too.
    """

    guide = "Find the facts in the documents, one after another. Answer in as few words as you can."
    simulated = True

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        data_dir: Files | None = None,
        corpus: Location | None = None,
        metric: Literal["exact", "f1"] = "exact",
        mcp_servers: Servers = (),
        render_mode: Literal[None] = None,
    ) -> None:
        tasks: GeneratedTasks | FileTasks
        if data_dir is None:
            if corpus is not None:
                raise ConfigError("generated questions have their own corpus: give data_dir too")
            tasks = GeneratedTasks(generator.GENERATORS)
            documents = generator.corpus()
        else:
            tasks = read_tasks(data_dir, _LAYOUT)
            documents = _corpus_of_contexts(tasks) if corpus is None else Corpus(corpus)
        tools = [tool(documents.search, timeout=None), tool(documents.read, timeout=None)]
        super().__init__(split, tasks, tools, partial(_reward, metric), mcp_servers=mcp_servers)
        if metric == "f1":
            self.source += ", scored by F1"


def _reward(metric: str, attempt: Attempt) -> float:
    predicted = _words(attempt.answer)
    accepted = [_words(answer) for answer in attempt.task["answers"]]
    if predicted in accepted:
        return float(bool(predicted))
    return min(max(_f1(predicted, words) for words in accepted), 0.99) if metric == "f1" else 0.0


def _words(text: str) -> list[str]:
    """The words that SQuAD's rule compares: lower case, without articles or idle punctuation.

    A text that has nothing else keeps them, or `?` would equal `A`.
    """
    bare = _PUNCTUATION.sub(lambda found: found["kept"] or "", plain_characters(text).lower())
    return re.sub(r"\b(an|the|a(?!\s*$))\b", " ", bare).split() or bare.split() or text.split()


def _f1(predicted: list[str], expected: list[str]) -> float:
    if predicted in _YES_OR_NO or expected in _YES_OR_NO:  # as in HotpotQA
        return 0.0
    return 2 * (Counter(predicted) & Counter(expected)).total() / (len(predicted) + len(expected))


def _prepare(row: Row) -> Row:
    cell = row.need("answer", "golden_answers", "answers")
    is_one = isinstance(cell, str) and cell == row.get("answer")  # even if it looks like a list
    answers = [cell] if is_one else texts_of(cell)
    answers += texts_of(row.get("answer_aliases") or [])
    if not answers:
        raise row.error("the list of answers is empty")
    without_context = Row({name: row[name] for name in row if name not in _CONTEXTS}, row.where)
    return without_context.with_fields(
        instruction=str(row.need(*QUESTIONS)).strip(),
        answers=answers,
        task_type=row.first("task_type", "type"),
        expert_actions=[f"answer[{answers[0]}]"],
    )


def _corpus_of_contexts(tasks: FileTasks) -> Corpus:
    def read() -> Iterator[tuple[str, str]]:
        for row in (row for file in tasks.files for row in read_rows(file, QUESTIONS)):
            if (context := row.first(*_CONTEXTS)) is None:
                raise row.error("there is no context or paragraphs to search: give a corpus")
            try:
                yield from _paragraphs(context)
            except (LookupError, TypeError, ValueError):
                raise row.error("its context is in no known layout: give a corpus") from None

    return Corpus.from_files(tasks.files, "contexts", read)


def _paragraphs(context: object) -> Iterator[tuple[str, str]]:
    if isinstance(context, dict):  # Hugging Face's copies hold a list of each
        texts = context.get("sentences") or context["content"]
        context = list(zip(context["title"], texts, strict=True))
    if not isinstance(context, list):
        raise TypeError
    for entry in context:
        pair = (entry["title"], entry["paragraph_text"]) if isinstance(entry, dict) else entry
        title, text = pair
        yield str(title), text if isinstance(text, str) else " ".join(map(str.strip, text))


_LAYOUT = TaskFileLayout(_prepare)
