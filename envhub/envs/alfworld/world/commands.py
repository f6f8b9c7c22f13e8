"""The guide and the tool schemas that describe the commands to an agent."""

from functools import cache

from envhub.actions import ActionSchema

GUIDE = (
    "You are in a room of a house, and act by commands such as: go to shelf 1, open drawer 2, "
    "take apple 1 from shelf 1. You can carry one thing at a time. While you carry it, you can "
    "clean it with a sinkbasin, heat it with a microwave, cool it with a fridge, or look at it "
    "under a lamp that you use."
)

_SLOTS = {
    "receptacle": "A receptacle with its number, such as 'drawer 2'.",
    "object": "An object with its number, such as 'apple 1'.",
    "thing": "A receptacle here or the object you carry, with its number.",
    "knife": "The knife you carry, with its number.",
}


def _tool(name: str, pattern: str, description: str) -> ActionSchema:
    slots = [word[1:-1] for word in pattern.split() if word.startswith("<")]
    return ActionSchema(name, pattern, description, {slot: _SLOTS[slot] for slot in slots})


@cache
def tools(old_dialect: bool) -> tuple[ActionSchema, ...]:
    """The commands of a dialect, as tool schemas."""
    put = "put <object> in/on <receptacle>" if old_dialect else "move <object> to <receptacle>"
    return (
        _tool("go_to", "go to <receptacle>", "Walk to a receptacle and see it."),
        _tool("open", "open <receptacle>", "Open a receptacle here and see inside."),
        _tool("close", "close <receptacle>", "Shut a receptacle here."),
        _tool("take", "take <object> from <receptacle>", "Pick something up, with empty hands."),
        _tool("put", put, "Put down what you carry."),
        _tool("clean", "clean <object> with <receptacle>", "Wash what you carry at a sinkbasin."),
        _tool("heat", "heat <object> with <receptacle>", "Warm what you carry at a microwave."),
        _tool("cool", "cool <object> with <receptacle>", "Chill what you carry at a fridge."),
        _tool("use", "use <object>", "Switch on a lamp here."),
        _tool("slice", "slice <object> with <knife>", "Cut something here."),
        _tool("examine", "examine <thing>", "See something closely."),
        _tool("look", "look", "See where you are."),
        _tool("inventory", "inventory", "See what you carry."),
    )


HELP = "".join(f"{tool.pattern}: {tool.description}\n" for tool in tools(old_dialect=False))
"""The reply to `help` in a generated game. An official one has its own."""
