"""What the last column of a target table is taken for."""

import pytest

import fastope

LOG = {
    "user": [1, 1, 2, 2, 3],
    "item": [0, 1, 1, 0, 1],
    "reward": [1, 0, 1, 1, 0],
    "propensity": [0.5] * 5,
}
CHOICES = {"user": [1, 2, 3], "item": [0, 1, 0]}
PAIRS = {"user": [1, 1, 2, 2, 3, 3], "item": [0, 1] * 3}


def ips(table, **options):
    report = fastope.evaluate(LOG, target_table=table, **options)
    return report.targets["table"].estimates["ips"].value


@pytest.mark.parametrize(
    "table",
    [
        CHOICES,
        {"item": [0, 1, 0], "user": [1, 2, 3]},
        {"User": [1, 2, 3], "ITEM": [0, 1, 0]},
        CHOICES | {"probability": [1, 1, 1]},
    ],
)
def test_a_table_of_choices_is_a_deterministic_target(table):
    assert ips(table, action="item") == pytest.approx(0.8)


def test_a_context_has_one_choice():
    with pytest.raises(fastope.InputError, match="same user as a later row"):
        ips(PAIRS, action="item")


@pytest.mark.parametrize("action", [None, "item"])
@pytest.mark.parametrize(
    "last", [[0.31, 0.12, 0.05, 0.4, 0.22, 0.2], [1.5, -0.5, 0.5, 0.5, 3, -2], [0, 1, 0, 1, 1, 0]]
)
def test_scores_and_flags_are_not_taken_for_probabilities(last, action):
    with pytest.raises(fastope.InputError, match="'score', is not plainly a probability"):
        ips(PAIRS | {"score": last}, action=action)


def test_choices_need_the_name_of_the_action():
    with pytest.raises(fastope.InputError, match="give --action"):
        ips(CHOICES)


def test_probabilities_are_declared_by_name_or_sum_to_one():
    assert ips(PAIRS | {"share": [0.9, 0.1] * 3}) == pytest.approx(2 * (0.9 + 0.1 + 0.9) / 5)
    assert ips(PAIRS | {"probability": [0.3, 0.1] * 3}) == pytest.approx(2 * (0.3 + 0.1 + 0.3) / 5)
