import pytest

from envhub import ConfigError
from envhub.actions import fill_slots
from envhub.agents.sampling.call_constraint import calls_constraint
from envhub.agents.sampling.tool_calls import parse_calls


def test_a_constrained_call_has_the_types_of_its_tool():
    kinds = {
        "n": {"type": "integer"},
        "s": {},
        "on": {"type": "boolean"},
        "c": {"$ref": "#/$defs/C"},
    }
    schema = {"properties": kinds, "required": [*kinds], "$defs": {"C": {"enum": ["<a>"]}}}
    constraint = calls_constraint([{"name": "f", "parameters": schema}], 9, or_text=False)
    found = [parse_calls(fill_slots(c, "1")).calls[0].arguments for c in constraint.choices]
    assert found == [{"n": 1, "s": "1", "on": on, "c": "<a>"} for on in (True, False)]
    assert '"' in constraint.banned
    kinds["n"] = {"type": "array"}
    assert calls_constraint([{"name": "f", "parameters": schema}], 9, False).banned == "\n\r<"
    huge = {"required": [str(n) for n in range(100_000)]}
    with pytest.raises(ConfigError, match="limit for constrained"):
        calls_constraint([{"name": "f", "parameters": huge}], 9, False)
