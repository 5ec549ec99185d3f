import re
import sys
from collections import Counter
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

import fastope
from fastope.formatting import interval
from fastope.report.conclusion import conclusion

AWKWARD = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=a()>',
    "</text></svg></style><b>",
    r"$\nonsense{$ & $5",
    "{{ 7 * 7 }} %s &amp;",
    '<g id="x"> 東京',
    "items",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = Counter(), [], {}
        self._open = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes
        self._open = tag

    def handle_data(self, data):
        self.texts.setdefault(self._open, []).append(data.strip())


def columns(rows=4000, **options):
    table = fastope.simulate(rows, extras=True, context=False, rate=0.3, **options).to_arrow()
    return {name: table[name] for name in table.column_names}


@pytest.fixture(scope="module")
def report():
    log = columns(40_000, full=True)
    return fastope.evaluate(log, target=["rival", "target"], by="country")


@pytest.fixture(scope="module")
def html(report):
    return report.to_html()


def test_the_page_shows_the_answer_and_every_chart(report, html):
    page = Page(html)
    assert set(conclusion(report._evaluation)) <= set(page.texts["p"])
    for target in report.targets.values():
        assert interval(target.interval) in page.texts["td"]
        assert interval(target.lift.interval, signed=True) in page.texts["td"]
    assert page.tags["svg"] == 2 + 2 * 4
    assert {"bias B", "variance λS/2", "share of weight", "BR"} <= set(page.texts["text"])
    assert "worse where country is BR" in html


def test_the_page_needs_nothing_else(html):
    page = Page(html)
    assert not {"script", "link", "img", "image", "iframe", "object"} & page.tags.keys()
    assert not re.search(r"https?:|@import|url\((?!#)", html)
    ids = Counter(value for name, value in page.attributes if name == "id")
    used = re.findall(r'(?:url\(|href=")#([^)"]+)', html)
    assert used
    assert {ids[name] for name in used} == {1}


def test_a_fragment_styles_only_itself(report):
    page = Page(report._repr_html_())
    assert not {"html", "head", "body", "meta"} & page.tags.keys()
    sheet = "".join(page.texts["style"]).replace("@media print {", "")
    selectors = [s for rule in re.findall(r"([^{}]+)\{", sheet) for s in rule.split(",")]
    assert selectors
    assert all(selector.strip().startswith(".fastope") for selector in selectors)


def test_users_text_stays_text():
    def page(names):
        log, (metric, by, *_) = columns(), names
        log |= dict.fromkeys(names[2:], log["target"]) | {metric: log["reward"]}
        log[by] = np.resize(names, 4000)
        return Page(fastope.evaluate(log, reward=metric, by=by, target=names[2:]).to_html())

    awkward, plain = page(AWKWARD), page([f"name {j}" for j in range(len(AWKWARD))])
    assert awkward.tags.keys() == plain.tags.keys()
    assert all(awkward.tags[tag] == plain.tags[tag] for tag in ("svg", "style", "b", "td"))
    assert {name for name, _ in awkward.attributes} == {name for name, _ in plain.attributes}
    assert set(AWKWARD) <= set(awkward.texts["td"])
    assert set(AWKWARD) <= set(awkward.texts["text"])
    assert AWKWARD[0] in awkward.texts["title"][0]


def test_the_users_plot_settings_neither_matter_nor_change(report, html):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert report.to_html() == html
        assert matplotlib.rcParams["font.size"] == 30


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"estimator": ["snips", "smoothed"], "by": "country"}),
        ({}, {"cluster": "user", "by": "country"}),
        ({}, {"range": (0, np.inf)}),
        ({}, {"range": (-np.inf, np.inf)}),
        ({}, {"cost": "reward", "range": (0, 1)}),
        ({}, {"predicted": "predicted", "expected": ["expected_target"]}),
        ({"target": np.zeros(300)}, {"by": "country"}),
        ({"reward": np.zeros(300)}, {}),
        ({"reward": np.ones(300), "target": np.ones(300), "propensity": np.ones(300)}, {}),
        ({"reward": 1e9 + np.arange(300) % 2}, {"range": (0, 2e9)}),
        ({"propensity": np.geomspace(1e-90, 1, 300)}, {}),
        ({"propensity": np.r_[np.nan, np.full(299, 0.5)]}, {"on_invalid": "skip"}),
        ({}, {"by": "user"}),
    ],
)
def test_what_is_missing_shows_as_a_dash_with_its_reason(changes, options):
    report = fastope.evaluate(columns(300) | changes, **options)
    texts = Page(report.to_html()).texts
    shown = " ".join(text for tag in texts.keys() - {"style"} for text in texts[tag])
    assert not re.search(r"\b(None|nan|inf|Undefined)\b", shown)
    target = report.to_dict()["targets"]["target"]
    assert all(text in shown for text in [*target["absent"].values(), *target["warnings"]])


def test_a_single_row_and_several_metrics():
    log = columns(1, full=True)
    report = fastope.evaluate(log | {"sales": log["reward"]}, reward=["reward", "sales"])
    titles = [text for text in Page(report._repr_html_()).texts["h1"] if text]
    assert titles == ["Off-policy evaluation: reward, sales"]


def test_the_page_opens_with_a_scorecard_and_charts_the_lift_over_time():
    log = columns(20_000, full=True)
    log |= {"spend": log["reward"], "day": (20_454 + np.arange(20_000) % 4).astype("M8[D]")}
    options = {"ratio": {"price": ("spend", "reward")}, "guardrail": {"spend": 0.02}, "time": "day"}
    report = fastope.evaluate(log, reward="reward", cost="spend", range=(0, 1), **options)
    top = Page(report.to_html().partition("<details")[0])
    assert {"reward", "spend", "price", "rise", "rise < 2%"} <= set(top.texts["td"])
    assert {"better", "fails"} <= set(top.texts["span"])
    assert (top.tags["svg"], top.texts["text"].count("guardrail")) == (3, 1)


def test_a_missing_extra_names_its_install_command(report, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(fastope.InputError, match=r"pip install .*\[html\]"):
        report.to_html()
