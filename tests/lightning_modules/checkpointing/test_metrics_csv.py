import csv
import re

from hypothesis import given
from hypothesis import strategies as st

from envhub.integrations.evaluation.reports.curves import read_curves
from envhub.lightning_modules.checkpointing.metrics_csv import MetricsCSV, column_name
from envhub.lightning_modules.checkpointing.rewind import RunRewinder
from tests.support.runs import metrics

ODD = st.text(st.sampled_from('a =+-@;,"\r\n\t\0\ud800\u2028\ufeffé'), min_size=1, max_size=6)


@given(ODD | ODD.map(lambda text: text * 70))
def test_a_column_is_one_short_line_that_is_no_formula(metric):
    name = column_name(metric)
    assert name.isprintable()
    assert len(name) <= 200
    assert not re.search(r'(^|;)[ "]*[=+@-]', name)
    assert column_name(name) == name == name.strip()


def test_odd_task_types_are_read_back_and_resumed(tmp_path):
    kinds = ["a\rb", "a\nb", 'x,"y"', "\0", "\ud800", "é", "é ", "z" * 200_000, "z" * 200_001]
    values = {f"val/success/{kind}": number for number, kind in enumerate(kinds)}
    for step in (1, 2):
        MetricsCSV(tmp_path).log_metrics(values, step)
    curves = read_curves(tmp_path / "metrics.csv")
    assert curves == {column_name(name): [(1, n), (2, n)] for name, n in values.items()}


def test_rows_are_appended_and_only_a_new_column_rewrites_the_file(tmp_path):
    logger, path = MetricsCSV(tmp_path), tmp_path / "metrics.csv"
    logger.log_metrics({"val/score": 0.125}, 0)
    logger.log_metrics({"loss": 1}, 1)
    with path.open(newline="") as held:  # a file that took its place would not show here
        logger.log_metrics({"loss": 0.123}, 2)
        logger.log_metrics({"val/score": 1, "loss": 2}, 2)
        assert [*csv.reader(held)][1:] == [["", "0", "0.125"], ["1", "1", ""], ["2", "2", "1"]]
    logger.log_metrics({"loss": 5}, 0)
    assert [row["loss"] for row in metrics(tmp_path)] == [5, 1, 2]


def test_no_state_of_the_file_blocks_a_resume(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_bytes(b"step,val/success/a\rb,z\n1,0.5,1\n2,0.")
    RunRewinder(tmp_path).to(1)
    MetricsCSV(tmp_path).log_metrics({"val/success/a\rb": 1}, 2)
    assert read_curves(path)[r"val/success/a\rb"] == [(1, 0.5), (2, 1)]
    path.write_bytes(b"\xff")
    RunRewinder(tmp_path).to(1)
    assert (path.exists(), (tmp_path / "abandoned/1/metrics.csv").read_bytes()) == (False, b"\xff")
