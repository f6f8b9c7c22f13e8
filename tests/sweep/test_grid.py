import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envhub.errors import ConfigError
from envhub.sweep.grid import grid_of, split_values

TEXTS = st.text(st.sampled_from("ab ,:[]{}'\"\\é"))
VALUES = st.recursive(
    TEXTS | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=5,
)


def grid(overrides=(), vary=(), **named):
    return {setting.name: setting.flags for setting in grid_of("base", overrides, vary, named)}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("GRPO, GiGPO", ["GRPO", "GiGPO"]),
        ("[0.9, 0.99],{a: [1, 2], b: 'x]'}", ["[0.9, 0.99]", "{a: [1, 2], b: 'x]'}"]),
        ("\"Think, then act.\",''", ["Think, then act.", ""]),
        ("it's,that's", ["it's", "that's"]),
        ("${oc.env:A,b},http://host:1/v1?a=b", ["${oc.env:A,b}", "http://host:1/v1?a=b"]),
    ],
)
def test_only_a_comma_outside_brackets_and_quotes_ends_a_value(text, values):
    assert split_values(text) == values


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_any_values_are_split_as_they_were_joined(values):
    texts = [json.dumps(value) for value in values]
    pairs = zip(values, texts, strict=True)
    assert split_values(",".join(texts)) == [v if isinstance(v, str) else t for v, t in pairs]


def test_every_named_setting_meets_every_varied_value():
    found = grid(["--a", "1"], ["m.e=GRPO,RLOO", "m.lr=1e-3"], plain=[], deep=["m.n=4"])
    assert [*found] == [f"{n}, {e}, lr=1e-3" for n in ("plain", "deep") for e in ("GRPO", "RLOO")]
    assert found["deep, RLOO, lr=1e-3"] == ["--a=1", "--m.n=4", "--m.e=RLOO", "--m.lr=1e-3"]
    assert [*grid(vary={"a.lr": np.array([0.5]), "b.lr": [None]})] == ["a.lr=0.5, b.lr=null"]
    assert [*grid(vary=["url=http://me:secret@host"])] == ["url=http://host"]


def test_a_class_is_chosen_before_the_keys_inside_it():
    found = grid({"model.optimizer.lr": 0.1}, {"model.init_args.optimizer": ["SGD"]})
    assert found == {"SGD": ["--model.init_args.optimizer=SGD", "--model.optimizer.lr=0.1"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": ["GRPO,GiGPO"]}, "--vary takes KEY=VALUE,VALUE"),
        ({"vary": ["a=1,,2"]}, "has an empty value"),
        ({"vary": ["a=[1,2"]}, "brackets .* don't match"),
        ({"vary": ["a='1,2"]}, "don't enclose one YAML text"),
        ({"vary": ["a=1,1"]}, "has a=1 2 times"),
        ({"vary": {"a": "AB"}}, "needs a list of values for a"),
        ({"vary": {key: range(1000) for key in "abc"}}, "1,000,000,000 settings"),
        ({"vary": ["m.a=1,2"], "overrides": ["--m.init_args.a=3"]}, "m.a is varied"),
        ({"vary": ["seed_everything=1,2"]}, "choose the seeds with --seeds"),
        ({"overrides": ["--ckpt_path", "last"]}, "resumes from its own checkpoint"),
        ({"overrides": ["GiGPO"]}, "'GiGPO' belongs to no flag"),
        ({"overrides": ["--dryrun"]}, "--dryrun is no flag of a sweep"),
        ({"model.epochs=2": []}, "name comes first"),
    ],
)
def test_a_grid_that_makes_no_sense_is_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        grid(**arguments)
