import pytest

from fastope import InputError
from tests.text.reading import ips


def test_an_exact_name_comes_before_one_in_another_case():
    assert ips("Reward,reward,propensity,target\n0,1,1,1\n") == 1
    assert ips(" REWARD ,propensity,target\n1,1,1\n") == 1


@pytest.mark.parametrize("wanted", ["p", "p_*", "P_*"])
def test_spread_columns_join_in_numeric_order(wanted):
    header = ",".join(f"p_{k}" for k in range(10, -1, -1))
    text = f"reward,action,target,{header}\n1,10,0.25,0.5{',0.05' * 10}\n"
    assert ips(text, propensity=wanted) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("Reward,REWARD,propensity", "differ only in letter case"),
        ("reward,reward,propensity", "2 columns named 'reward'"),
        ("reward,propensity_0,propensity_2", "no gap"),
        ("reward,propensity_1,propensity_2", "no column 'propensity'"),
        ("rewards,x,propensity", "Did you mean 'rewards'.*'rewards', 'x'"),
    ],
)
def test_refusals(header, message):
    with pytest.raises(InputError, match=message):
        ips(f"{header}\n1,1,1\n", target_uniform=2)


def test_a_repeated_name_that_is_not_read_does_no_harm():
    assert ips("x,x,reward,propensity,target\n0,0,1,1,1\n") == 1
