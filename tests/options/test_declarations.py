"""All that follows from an option's one declaration."""

import ast
import doctest
import inspect
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest

import fastope
from fastope.cli import main
from fastope.kinds.settings import Settings
from fastope.options.base import declared
from fastope.options.checks import within
from fastope.options.evaluation import EvaluateOptions
from fastope.options.learning import LearnOptions, PredictOptions
from fastope.options.reading import ConvertOptions
from fastope.options.spellings import PYTHON_ONLY

NAMES = ("evaluate", "summarize", "learn", "predict", "convert", "simulate")
CALLS = [
    *(getattr(fastope, name) for name in NAMES),
    fastope.Summary.update,
    fastope.Summary.report,
]
each_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)


@pytest.mark.parametrize("name", NAMES)
def test_editors_see_every_option_with_its_meaning(name):
    stub = ast.parse(Path(fastope.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    (seen,) = (node for node in stub.body if getattr(node, "name", None) == name)
    call, remedy = getattr(fastope, name), "run python .ci/stub.py"
    options = [argument.arg for argument in (*seen.args.args, *seen.args.kwonlyargs)]
    assert options == list(inspect.signature(call).parameters), remedy
    assert ast.get_docstring(seen).split() == call.__doc__.split(), remedy


@each_call
def test_help_gives_every_option_with_its_meaning(call):
    lines = inspect.getdoc(call).splitlines()
    for name, parameter in inspect.signature(call).parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert name == "self" or len(lines[lines.index(name) + 1].strip()) > 10, name
    assert pickle.loads(pickle.dumps(call)) is call


@each_call
def test_the_example_in_a_docstring_runs(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(call.__doc__, {"fastope": fastope}, "", "", 0)
    result = doctest.DocTestRunner().run(example)
    assert (result.failed, result.attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("evaluate", EvaluateOptions),
        ("learn", LearnOptions),
        ("predict", PredictOptions),
        ("convert", ConvertOptions),
    ],
)
def test_the_command_offers_what_the_library_does(command, options, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    assert main([command, "--help"]) == 0
    shown = capsys.readouterr().out
    for name, option in declared(options).items():
        if option.spelling is not PYTHON_ONLY and not option.is_positional:
            flag = option.spelling and option.spelling.flag
            assert (flag or f"--{name.replace('_', '-')}") in shown
    assert "`" not in shown


def test_arguments_may_come_by_name_and_a_report_overrides_the_summarys_options():
    summary = fastope.summarize(source=fastope.simulate(100), delta=0.01)
    assert summary.report().to_dict()["delta"] == 0.01
    assert summary.report(delta=0.05).to_dict()["delta"] == 0.05
    with pytest.raises(fastope.InputError, match="own settings, so not by="):
        summary.update(fastope.simulate(100), by="action")
    with pytest.raises(fastope.InputError, match="Did you mean 'skip'"):
        fastope.evaluate(fastope.simulate(100), on_invalid="skipp")


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"slate": "cascad"}, "Did you mean 'cascade'"),
        ({"independent_draws": "no"}, "True or False"),
    ],
)
def test_an_options_type_checks_it(option, cause):
    with pytest.raises(fastope.InputError, match=cause):
        fastope.evaluate(fastope.simulate(100), **option)


@dataclass(frozen=True, kw_only=True)
class LaterSettings(Settings):
    patience: Annotated[float, within(0, 9)] = 1.0


def test_a_later_option_changes_saved_settings_only_when_it_is_used():
    saved = json.loads(json.dumps(fastope.summarize(fastope.simulate(100))._settings.to_json()))
    assert json.dumps(LaterSettings.from_json(saved).to_json()) == json.dumps(saved)
    used = LaterSettings.from_json(saved | {"patience": 2}).to_json()
    assert used == saved | {"patience": 2.0}
    with pytest.raises(fastope.InputError, match="patience must be"):
        LaterSettings.from_json(saved | {"patience": 10})
    with pytest.raises(fastope.InputError, match=r"'patience'.*Upgrade"):
        Settings.from_json(used)
