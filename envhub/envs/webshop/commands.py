"""The text of actions: `search[...]` and `click[...]`."""

from collections.abc import Collection

from envhub.actions import ActionSchema

MAX_ACTION_CHARS = 100_000

SEARCH = ActionSchema(
    "search", "search[<query>]", "Search the shop for products.", {"query": "Words to look for."}
)
CLICK = ActionSchema(
    "click",
    "click[<target>]",
    "Click a button, product or option on the current page.",
    {"target": "Its text, as the page shows it."},
)


def parse_action(action: str) -> tuple[str, str]:
    """The verb and the lower-cased argument. Both are empty if the action has another form.

    This is the original's greedy `(.+)\\[(.+)\\]`, without that pattern's quadratic time.
    """
    line = action[: MAX_ACTION_CHARS + 1].partition("\n")[0]
    end = line.rfind("]")
    start = line.rfind("[", 1, end - 1) if end > 1 else -1
    if start < 0 or len(line) > MAX_ACTION_CHARS:
        return "", ""
    return line[:start], line[start + 1 : end].lower()


def can_click(label: str) -> bool:
    """Whether any action reaches this clickable. The original's parser misses a few."""
    return label not in ("", "search") and "[" not in label[:-1] and "\n" not in label


def click_actions(labels: Collection[str]) -> tuple[str, ...]:
    """The action for each label that can be clicked."""
    together = "".join(labels)  # one test for the whole page, which nearly always passes
    if "[" in together or "\n" in together or "" in labels or "search" in labels:
        labels = list(filter(can_click, labels))
    return tuple([f"click[{label}]" for label in labels])


def as_argument(text: str) -> str:
    """`text` in a form that can stand between an action's brackets."""
    return " ".join(text.lower().replace("[", " ").replace("]", " ").split())
