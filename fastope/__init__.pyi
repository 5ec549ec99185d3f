# Written by .ci/stub.py from the declarations in fastope/options.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import pyarrow

from fastope.conversion import Conversion
from fastope.errors import InputError as InputError
from fastope.evaluation import Summary as Summary
from fastope.evaluation import load as load
from fastope.evaluation import merge as merge
from fastope.learning.fit import Fit as Fit
from fastope.learning.labelled import bandit_log as bandit_log
from fastope.policies.base import Policy
from fastope.policies.linear import GaussianPolicy as GaussianPolicy
from fastope.policies.linear import MixedLogitPolicy as MixedLogitPolicy
from fastope.policies.linear import SoftmaxPolicy as SoftmaxPolicy
from fastope.policies.loading import load_policy as load_policy
from fastope.report.result import Report as Report
from fastope.simulation.log import Simulation
from fastope.storage import FilePath

__version__: str

def convert(
    source: Any,
    out: str | PathLike[str],
    *,
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    format: str | None = None,
    filesystem: Any = None,
    predictions: str | PathLike[str] | None = None,
    threads: int | None = None,
) -> Conversion:
    """Write all of a log to `out`: as Parquet, unless the suffix names another format.

    Each column gets the narrowest type that holds all of its values, so an id like 007 stays text.

    Parameters
    ----------
    source
        Files, patterns, folders or URIs, or - for standard input.

        Also any table, frame or batches that `evaluate` takes.
    out
        The file to write: Parquet, unless it ends in .arrow, .csv, .tsv or .jsonl.
    where
        A SQL condition, such as "country = 'FR'". Other rows are left out, and counted.
    derive
        New columns, each from a SQL expression of its row. Any option may name them, and so may
        later expressions and `where`.
    format
        parquet, arrow, csv, tsv, jsonl, vw or dsjson, if a file's name does not tell.
    filesystem
        A PyArrow or fsspec file system on which the paths lie.
    predictions
        Vowpal Wabbit's predictions file for this log, read as the column 'target'.
    threads
        Threads to use; all cores by default.

    Examples
    --------
    >>> print(fastope.convert({"reward": [0, 1], "propensity": [0.5, 0.2]}, "log.parquet"))
    Wrote 2 rows of 2 columns.
    """

def evaluate(
    source: Any,
    *,
    reward: str | Sequence[str] | None = None,
    cost: str | Sequence[str] | None = None,
    successes: str | Sequence[str] | None = None,
    range: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    missing_reward: float | Mapping[str, float] | None = None,
    cap: float | Mapping[str, float] | None = None,
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    propensity: str | float | None = None,
    action: str | None = None,
    candidates: str | None = None,
    log_propensity: bool = False,
    inverse_propensity: bool = False,
    one_based: bool = False,
    count: str | None = None,
    exact_rewards: bool = False,
    trials: str | None = None,
    weight: str | None = None,
    max_sampling_weight: float | None = None,
    cluster: str | None = None,
    independent_draws: bool = False,
    on_invalid: Literal["error", "skip"] = "error",
    target: Any = None,
    target_policy: Any = None,
    target_uniform: int | str | None = None,
    target_action: str | Sequence[str] | None = None,
    epsilon: float | None = None,
    actions: int | str | None = None,
    target_scores: str | Sequence[str] | None = None,
    temperature: float | None = None,
    target_table: Any = None,
    context: str | Sequence[str] | None = None,
    items: Any = None,
    target_version: str | None = None,
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    every: str | None = None,
    time_unit: str | None = None,
    ratio: Mapping[str, Sequence[str]] | None = None,
    max_weight: float | None = None,
    slate: Literal["whole", "cascade", "independent", "additive", "position"] | None = None,
    examination: Sequence[float] | None = None,
    impression: str | None = None,
    position: str | None = None,
    slots: int | None = None,
    density: bool = False,
    bandwidth: float | None = None,
    action_range: Sequence[float] | None = None,
    item_group: str | None = None,
    reward_model: Any = None,
    propensity_model: Any = None,
    categorical: str | Sequence[str] | None = None,
    model_rows: int | None = None,
    predicted: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    expected: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    baseline: str | None = None,
    estimator: str | Sequence[str] | None = None,
    delta: float = 0.05,
    guardrail: Mapping[str, float] | None = None,
    alpha: float | None = None,
    lam: float | None = None,
    kl: float = 0.0,
    params: Mapping[str, float] | None = None,
    fresh: bool = False,
    selection: Literal["mse", "slope"] = "mse",
    format: str | None = None,
    filesystem: Any = None,
    predictions: str | PathLike[str] | None = None,
    threads: int | None = None,
    executor: Any = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Report:
    """Estimate and bound each target's value, in one pass over logs or from saved summaries.

    Parameters
    ----------
    source
        Logs (files, patterns, folders, URIs, or - for standard input) or saved summaries.

        Also an Arrow table, a pandas, Polars or Spark frame, a DuckDB relation, a dict of arrays, or
        batches of these.
    reward
        The reward's column, 'reward' by default. Name several to evaluate each as a metric.
    cost
        A column in which lower is better.
    successes
        How many of a row's `trials` were rewarded.
    range
        A metric's lowest and highest possible value, either of which may be infinite; one pair, or
        one for each metric. By default 0 to 1, and -1 to 0 for a cost.
    missing_reward
        What a null metric means, such as 0 for no click; one value, or one for each metric.
    cap
        Count a metric's larger values as this one; one value, or one for each metric.
    where
        A SQL condition, such as "country = 'FR'". Other rows are left out, and counted.
    derive
        New columns, each from a SQL expression of its row. Any option may name them, and so may
        later expressions and `where`.
    propensity
        The column of the logger's probability of the logged action, or of its list over all
        actions; 'propensity' by default. Or a constant, such as 0.25.
    action
        The column of the logged action, 'action' by default: an id, or a place in the lists,
        from 0.
    candidates
        A list column of the ids that each row's other lists run over.
    log_propensity
        The propensity column holds natural logarithms.
    inverse_propensity
        The propensity column holds 1/p.
    one_based
        Actions count from 1.
    count
        The column that says how many events each row stands for.
    exact_rewards
        Each of a row's counted events had exactly its reward.
    trials
        The column of a row's number of impressions; goes with `successes`.
    weight
        The column of sampling weights, 1/(keep rate).
    max_sampling_weight
        No event was kept with a chance under 1 in this many. Guarantees under `weight` need it.
    cluster
        The id column of the user, or other unit, whose rows are not independent.
    independent_draws
        Each row's action was drawn afresh, even within a cluster, so guarantees hold by row.
    on_invalid
        'skip' drops and counts bad rows, where 'error' stops at the first.
    target
        Columns of a target's probability of the logged action, or of its list over all actions.
        With no target of any kind, the column 'target'.

        Also a policy, a function of a record batch, or a dict of any of these by name.
    target_policy
        Files of saved policies.

        Also policies themselves, or a dict of either by name.
    target_uniform
        The uniform target over this many actions; or a column that gives their number or list.
    target_action
        Columns with a target's chosen action.
    epsilon
        The chance that `target_action` plays a uniformly random action instead.
    actions
        The number of actions for `epsilon`, or its column, where no list shows it.
    target_scores
        List columns of scores, whose softmax is a target.
    temperature
        Divides `target_scores`; 1 by default.
    target_table
        Files of probabilities or of chosen actions, keyed by columns of the log.

        Also frames, or a dict of either by name.
    context
        A policy's context columns, if they are named otherwise than in training; and a fitted
        model's, which are by default the policy's, or else 'context'.

        For a function, the columns that it needs; by default it gets them all.
    items
        A file of items: ids in the column named as the action's, or else in the first, and features
        in the others. They join a policy's own items, or replace those with the same ids. A fitted
        model sees them too.

        Also a frame.
    target_version
        A tag for a function's behaviour. With it, its summaries can be merged and checkpointed.
    by
        Report each segment of these columns too.
    time
        Report each period of this column too: timestamps, dates, ISO text, or numbers in
        `time_unit`. A target that is worse in the latest period is not recommended.
    every
        The length of a period of `time`, in UTC: such as 15min, 1h, 1d (the default), 1w or 1mo.
    time_unit
        s, ms, us or ns: the unit of numbers in `time`, which count from the start of 1970.
    ratio
        Ratios of two metrics, by name, such as revenue for each click.

        Each is a pair of names: {"rpc": ("revenue", "click")}.
    max_weight
        No action is more than this many times as likely under a target as under the logger.
    slate
        Each row is a ranked list, with its propensities, actions, targets and rewards as lists by
        slot. A slot's reward depends on: anything ('whole'); its item and those above ('cascade'); its
        item alone ('independent'); its item's appeal times `examination` ('position'). Under
        'additive' a list has one reward, a sum of slot effects.
    examination
        For the 'position' model: each slot's chance of being looked at, from the top.
    impression
        The log has a row for each slot, and this column holds the id of its list.
    position
        With `impression`: the column that numbers a list's slots; 'position' if there is one, and
        otherwise they come in the order of their rows.
    slots
        The most slots that a list may have; by default as many as the log's longest.
    density
        Actions are numbers, and `propensity` and `target` are densities.
    bandwidth
        With `density`: `target_action` is spread evenly over this distance on each side.
    action_range
        With `density`: the lowest and the highest possible action.
    item_group
        A column of `items`. Weights compare the chances of the logged item's group, not its own.
    reward_model
        Cross-fit a model of each metric on `context`, the action and `items`.

        "trees" for LightGBM's, or an unfitted scikit-learn estimator.
    propensity_model
        For a log without propensities: cross-fit them on `context`. Nothing is then guaranteed.

        "trees" for LightGBM's, or an unfitted scikit-learn classifier.
    categorical
        Columns of a fitted model's context or items whose numbers are names of categories.
    model_rows
        About how many rows to sample for fitted models; 200,000 by default, or fewer if wide.
    predicted
        A reward model's column: a list over all actions, or its number for the logged one. With
        several metrics, say for which.
    expected
        Beside a number in `predicted`: columns of the model's mean under each target in turn.
    baseline
        The target that lifts and verdicts are measured against; the logger by default.
    estimator
        Compute only these estimates, with no intervals, lift or verdict.
    delta
        The error probability of each interval.
    guardrail
        Metrics or ratios that need not improve, but must be shown to worsen by less than this share
        of the baseline's value, such as 0.02.
    alpha
        The exponent of 'smoothed' and of the PAC-Bayes bound; chosen from the data by default.
    lam
        The PAC-Bayes bound's λ; chosen from the data by default.
    kl
        The PAC-Bayes bound's KL term, which is 0 for a target fixed beforehand.
    params
        Parameters by estimator, such as 10 for clipped.
    fresh
        These rows are new to the learned policies. Guarantees need this where a policy's training
        rows are too alike to be recognised. A summary that is read with it keeps it.
    selection
        How other parameters are chosen: 'mse' or 'slope'.
    format
        parquet, arrow, csv, tsv, jsonl, vw or dsjson, if a file's name does not tell.
    filesystem
        A PyArrow or fsspec file system on which the paths lie.
    predictions
        Vowpal Wabbit's predictions file for this log, read as the column 'target'.
    threads
        Threads to use; all cores by default.
    executor
        A Dask client, a Spark session or a concurrent.futures executor that reads the files.
    checkpoint
        A folder in which to keep progress, and from which to resume.

    Examples
    --------
    >>> log = fastope.simulate(50_000, extras=True)
    >>> report = fastope.evaluate(log, target=["target", "rival"], by="country")
    >>> report.meeting("better")
    ['target']
    """

def learn(
    source: Any,
    *,
    reward: str | Sequence[str] | None = None,
    cost: str | Sequence[str] | None = None,
    successes: str | Sequence[str] | None = None,
    range: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    missing_reward: float | Mapping[str, float] | None = None,
    cap: float | Mapping[str, float] | None = None,
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    propensity: str | float | None = None,
    action: str | None = None,
    candidates: str | None = None,
    log_propensity: bool = False,
    inverse_propensity: bool = False,
    one_based: bool = False,
    count: str | None = None,
    exact_rewards: bool = False,
    trials: str | None = None,
    weight: str | None = None,
    max_sampling_weight: float | None = None,
    cluster: str | None = None,
    independent_draws: bool = False,
    on_invalid: Literal["error", "skip"] = "error",
    slate: Literal["whole", "cascade", "independent", "additive", "position"] | None = None,
    examination: Sequence[float] | None = None,
    impression: str | None = None,
    position: str | None = None,
    context: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    items: Any = None,
    actions: int | Sequence[int | str] | None = None,
    policy: str | None = None,
    prior: Policy | FilePath | None = None,
    fresh: bool = False,
    certificate: Literal["holdout", "pac-bayes"] = "holdout",
    objective: str | None = None,
    alpha: float | None = None,
    lam: float | None = None,
    delta: float = 0.05,
    holdout: float = 0.15,
    explore: float = 0.05,
    sharpen: bool = True,
    seed: int = 0,
    memory_mb: float = 1000,
    model_rows: int = 1000000,
    format: str | None = None,
    filesystem: Any = None,
    threads: int | None = None,
    executor: Any = None,
) -> Fit:
    """Learn a policy from a log, and certify its value.

    Parameters
    ----------
    source
        Logs: files, patterns, folders, URIs, or - for standard input.

        Also any table, frame or batches that `evaluate` takes.
    reward
        The reward's column, 'reward' by default. Name several to evaluate each as a metric.
    cost
        A column in which lower is better.
    successes
        How many of a row's `trials` were rewarded.
    range
        A metric's lowest and highest possible value, either of which may be infinite; one pair, or
        one for each metric. By default 0 to 1, and -1 to 0 for a cost.
    missing_reward
        What a null metric means, such as 0 for no click; one value, or one for each metric.
    cap
        Count a metric's larger values as this one; one value, or one for each metric.
    where
        A SQL condition, such as "country = 'FR'". Other rows are left out, and counted.
    derive
        New columns, each from a SQL expression of its row. Any option may name them, and so may
        later expressions and `where`.
    propensity
        The column of the logger's probability of the logged action, or of its list over all
        actions; 'propensity' by default. Or a constant, such as 0.25.
    action
        The column of the logged action, 'action' by default: an id, or a place in the lists,
        from 0.
    candidates
        A list column of the ids that each row's other lists run over.
    log_propensity
        The propensity column holds natural logarithms.
    inverse_propensity
        The propensity column holds 1/p.
    one_based
        Actions count from 1.
    count
        The column that says how many events each row stands for.
    exact_rewards
        Each of a row's counted events had exactly its reward.
    trials
        The column of a row's number of impressions; goes with `successes`.
    weight
        The column of sampling weights, 1/(keep rate).
    max_sampling_weight
        No event was kept with a chance under 1 in this many. Guarantees under `weight` need it.
    cluster
        The id column of the user, or other unit, whose rows are not independent.
    independent_draws
        Each row's action was drawn afresh, even within a cluster, so guarantees hold by row.
    on_invalid
        'skip' drops and counts bad rows, where 'error' stops at the first.
    slate
        Each row is a ranked list, with its propensities, actions, targets and rewards as lists by
        slot. A slot's reward depends on: anything ('whole'); its item and those above ('cascade'); its
        item alone ('independent'); its item's appeal times `examination` ('position'). Under
        'additive' a list has one reward, a sum of slot effects.
    examination
        For the 'position' model: each slot's chance of being looked at, from the top.
    impression
        The log has a row for each slot, and this column holds the id of its list.
    position
        With `impression`: the column that numbers a list's slots; 'position' if there is one, and
        otherwise they come in the order of their rows.
    context
        One list column ('context' by default), or plain columns of numbers, booleans and text.
    categorical
        Columns of the context or of the items whose numbers are names of categories.
    items
        A file of items: ids in the column named as the action's, or else in the first, and features
        in the others. The policy then scores those features, and so can rank new items.

        Also a frame.
    actions
        The number of actions, or each one's id. By default, the log's actions.
    policy
        gaussian, mixed-logit or softmax, which are linear; or trees, which needs the 'models' extra.
        By default the prior's, or softmax; gaussian for pac-bayes.
    prior
        A policy to start from and stay near. It must not have been fitted to this log.
    fresh
        The prior saw none of this log's events. Needed where its training rows are hard to
        recognise.
    certificate
        'holdout' certifies on rows that training never saw, and 'pac-bayes' on those that it did.
    objective
        advantage (the default), smoothed, ls (the default for pac-bayes), catoni, bernstein or
        london.
    alpha
        Fixes the α of the objective 'smoothed'.
    lam
        Fixes a bound's λ.
    delta
        The error probability of each certificate.
    holdout
        The share of the log that is held out to certify.
    explore
        The share of rows in which the policy plays any offered action with equal probability, so
        that its log can judge a successor.
    sharpen
        Make a hold-out policy play its best action nearly whenever it does not explore.
    seed
        Decides which rows are held out.
    memory_mb
        Megabytes of decoded rows to keep between passes.
    model_rows
        Trees are fitted to a sample of about this many rows at most, or of what fits `memory_mb`.
    format
        parquet, arrow, csv, tsv, jsonl, vw or dsjson, if a file's name does not tell.
    filesystem
        A PyArrow or fsspec file system on which the paths lie.
    threads
        Threads to use; all cores by default.
    executor
        A Dask client, a Spark session or a concurrent.futures executor that reads the files.

    Examples
    --------
    >>> fit = fastope.learn(fastope.simulate(2000, actions=3), context="context")
    >>> fit.policy.actions
    (0, 1, 2)
    """

def predict(
    policy: Policy | FilePath,
    source: Any,
    *,
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    format: str | None = None,
    filesystem: Any = None,
    threads: int | None = None,
    out: str | PathLike[str] | None = None,
    context: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    candidates: str | None = None,
    items: Any = None,
    k: int | None = None,
    seed: int | None = None,
    on_invalid: Literal["error", "skip"] = "error",
) -> pyarrow.lib.Table | int:
    """For each row in order: the columns in `keep`, a drawn action, its propensity, and the
    probabilities of the row's candidates or else of `policy.actions`.

    Returns an Arrow table or, with `out`, streams to that file and returns the number of rows.

    Parameters
    ----------
    policy
        A saved policy.

        Or the policy itself.
    source
        Tables of contexts: files, patterns, folders, URIs, or - for standard input.

        Also a matrix, or any table, frame or batches that `evaluate` takes.
    where
        A SQL condition, such as "country = 'FR'". Other rows are left out, and counted.
    derive
        New columns, each from a SQL expression of its row. Any option may name them, and so may
        later expressions and `where`.
    format
        parquet, arrow, csv, tsv, jsonl, vw or dsjson, if a file's name does not tell.
    filesystem
        A PyArrow or fsspec file system on which the paths lie.
    threads
        Threads to use; all cores by default.
    out
        The file to write: Parquet, unless its name ends in .csv, .jsonl or .arrow.
    context
        The context columns, if they are named otherwise than in training.
    keep
        Columns to copy to the output, such as ids.
    candidates
        A list column of the ids on offer in each row, or of structs of an id and its features. By
        default the one that the policy was learned with, if the source has it.
    items
        A file of items to add to the policy's own, or to replace those with the same ids.

        Also a frame.
    k
        Draw a list of up to this many distinct actions, each propensity conditional on those
        above it.
    seed
        Repeats the draws, for tests. By default each call draws afresh.
    on_invalid
        Under 'skip', a row with a bad context keeps its place and gets nulls.

    Examples
    --------
    >>> policy = fastope.SoftmaxPolicy([[1.0, 0.0], [0.0, 1.0]])
    >>> fastope.predict(policy, [[0.3, 0.4], [0.9, 0.1]]).column_names
    ['action', 'propensity', 'probabilities']
    """

def simulate(
    rows: int,
    out: str | PathLike[str] | None = None,
    *,
    seed: int = 0,
    full: bool = False,
    rewards: Literal["binary", "continuous"] = "binary",
    rate: float = 0.1,
    actions: int = 10,
    features: int = 8,
    context: bool = True,
    extras: bool = False,
    visits: int = 1,
    population: int = 4096,
    world: int = 0,
    slate: Literal["whole", "cascade", "independent", "additive", "position"] | None = None,
    slots: int = 3,
    density: bool = False,
) -> Simulation:
    """Make a synthetic log whose true values are known exactly.

    The columns are reward, action, propensity, target and context. Memory does not grow with rows.

    Parameters
    ----------
    rows
        The number of events.
    out
        The file to write: Parquet, unless it ends in .csv, .jsonl or .arrow.
    seed
        Picks the rows. The true values do not depend on it.
    full
        Log whole distributions over the actions, not only the logged action's probabilities.
    rewards
        'binary' for 0 or 1, or 'continuous' for anywhere between.
    rate
        The logger's true value.
    actions
        The number of actions.
    features
        The length of a context.
    context
        Include the context column.
    extras
        Add the targets rival (worse than the logger) and blend (as good as it), a reward model
        (predicted, with expected_TARGET in a scalar log), country and user.
    visits
        Rows for each user. A user's rows share a context and a leaning, so above 1 rows are not
        independent.
    population
        The number of distinct contexts, with at least one in each country. Fewer make a smaller
        file.
    world
        Picks the problem: the contexts, the mean rewards and the policies.
    slate
        Log ranked lists that follow this model: whole, cascade, independent, additive or position.
        Slot l is examined with chance 1/l, and `rate` is the logger's value in the first. Under
        position, a target is a ranking, for `target_action`.
    slots
        The length of a list.
    density
        Log actions between 0 and 1, with densities.

    Examples
    --------
    >>> log = fastope.simulate(1000, rate=0.2)
    >>> round(log.to_dict()["logging"]["value"], 3)
    0.2
    """

def summarize(
    source: Any,
    *,
    reward: str | Sequence[str] | None = None,
    cost: str | Sequence[str] | None = None,
    successes: str | Sequence[str] | None = None,
    range: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    missing_reward: float | Mapping[str, float] | None = None,
    cap: float | Mapping[str, float] | None = None,
    where: str | None = None,
    derive: Mapping[str, str] | None = None,
    propensity: str | float | None = None,
    action: str | None = None,
    candidates: str | None = None,
    log_propensity: bool = False,
    inverse_propensity: bool = False,
    one_based: bool = False,
    count: str | None = None,
    exact_rewards: bool = False,
    trials: str | None = None,
    weight: str | None = None,
    max_sampling_weight: float | None = None,
    cluster: str | None = None,
    independent_draws: bool = False,
    on_invalid: Literal["error", "skip"] = "error",
    target: Any = None,
    target_policy: Any = None,
    target_uniform: int | str | None = None,
    target_action: str | Sequence[str] | None = None,
    epsilon: float | None = None,
    actions: int | str | None = None,
    target_scores: str | Sequence[str] | None = None,
    temperature: float | None = None,
    target_table: Any = None,
    context: str | Sequence[str] | None = None,
    items: Any = None,
    target_version: str | None = None,
    by: str | Sequence[str] | None = None,
    time: str | None = None,
    every: str | None = None,
    time_unit: str | None = None,
    ratio: Mapping[str, Sequence[str]] | None = None,
    max_weight: float | None = None,
    slate: Literal["whole", "cascade", "independent", "additive", "position"] | None = None,
    examination: Sequence[float] | None = None,
    impression: str | None = None,
    position: str | None = None,
    slots: int | None = None,
    density: bool = False,
    bandwidth: float | None = None,
    action_range: Sequence[float] | None = None,
    item_group: str | None = None,
    reward_model: Any = None,
    propensity_model: Any = None,
    categorical: str | Sequence[str] | None = None,
    model_rows: int | None = None,
    predicted: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    expected: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    baseline: str | None = None,
    estimator: str | Sequence[str] | None = None,
    delta: float = 0.05,
    guardrail: Mapping[str, float] | None = None,
    alpha: float | None = None,
    lam: float | None = None,
    kl: float = 0.0,
    params: Mapping[str, float] | None = None,
    fresh: bool = False,
    selection: Literal["mse", "slope"] = "mse",
    format: str | None = None,
    filesystem: Any = None,
    predictions: str | PathLike[str] | None = None,
    threads: int | None = None,
    executor: Any = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Summary:
    """Read a log into a summary, which can be saved, merged, updated and reported from.

    Options that report become the defaults of its `report`, and are not saved with it.

    Parameters
    ----------
    source
        Logs (files, patterns, folders, URIs, or - for standard input) or saved summaries.

        Also an Arrow table, a pandas, Polars or Spark frame, a DuckDB relation, a dict of arrays, or
        batches of these.
    reward
        The reward's column, 'reward' by default. Name several to evaluate each as a metric.
    cost
        A column in which lower is better.
    successes
        How many of a row's `trials` were rewarded.
    range
        A metric's lowest and highest possible value, either of which may be infinite; one pair, or
        one for each metric. By default 0 to 1, and -1 to 0 for a cost.
    missing_reward
        What a null metric means, such as 0 for no click; one value, or one for each metric.
    cap
        Count a metric's larger values as this one; one value, or one for each metric.
    where
        A SQL condition, such as "country = 'FR'". Other rows are left out, and counted.
    derive
        New columns, each from a SQL expression of its row. Any option may name them, and so may
        later expressions and `where`.
    propensity
        The column of the logger's probability of the logged action, or of its list over all
        actions; 'propensity' by default. Or a constant, such as 0.25.
    action
        The column of the logged action, 'action' by default: an id, or a place in the lists,
        from 0.
    candidates
        A list column of the ids that each row's other lists run over.
    log_propensity
        The propensity column holds natural logarithms.
    inverse_propensity
        The propensity column holds 1/p.
    one_based
        Actions count from 1.
    count
        The column that says how many events each row stands for.
    exact_rewards
        Each of a row's counted events had exactly its reward.
    trials
        The column of a row's number of impressions; goes with `successes`.
    weight
        The column of sampling weights, 1/(keep rate).
    max_sampling_weight
        No event was kept with a chance under 1 in this many. Guarantees under `weight` need it.
    cluster
        The id column of the user, or other unit, whose rows are not independent.
    independent_draws
        Each row's action was drawn afresh, even within a cluster, so guarantees hold by row.
    on_invalid
        'skip' drops and counts bad rows, where 'error' stops at the first.
    target
        Columns of a target's probability of the logged action, or of its list over all actions.
        With no target of any kind, the column 'target'.

        Also a policy, a function of a record batch, or a dict of any of these by name.
    target_policy
        Files of saved policies.

        Also policies themselves, or a dict of either by name.
    target_uniform
        The uniform target over this many actions; or a column that gives their number or list.
    target_action
        Columns with a target's chosen action.
    epsilon
        The chance that `target_action` plays a uniformly random action instead.
    actions
        The number of actions for `epsilon`, or its column, where no list shows it.
    target_scores
        List columns of scores, whose softmax is a target.
    temperature
        Divides `target_scores`; 1 by default.
    target_table
        Files of probabilities or of chosen actions, keyed by columns of the log.

        Also frames, or a dict of either by name.
    context
        A policy's context columns, if they are named otherwise than in training; and a fitted
        model's, which are by default the policy's, or else 'context'.

        For a function, the columns that it needs; by default it gets them all.
    items
        A file of items: ids in the column named as the action's, or else in the first, and features
        in the others. They join a policy's own items, or replace those with the same ids. A fitted
        model sees them too.

        Also a frame.
    target_version
        A tag for a function's behaviour. With it, its summaries can be merged and checkpointed.
    by
        Report each segment of these columns too.
    time
        Report each period of this column too: timestamps, dates, ISO text, or numbers in
        `time_unit`. A target that is worse in the latest period is not recommended.
    every
        The length of a period of `time`, in UTC: such as 15min, 1h, 1d (the default), 1w or 1mo.
    time_unit
        s, ms, us or ns: the unit of numbers in `time`, which count from the start of 1970.
    ratio
        Ratios of two metrics, by name, such as revenue for each click.

        Each is a pair of names: {"rpc": ("revenue", "click")}.
    max_weight
        No action is more than this many times as likely under a target as under the logger.
    slate
        Each row is a ranked list, with its propensities, actions, targets and rewards as lists by
        slot. A slot's reward depends on: anything ('whole'); its item and those above ('cascade'); its
        item alone ('independent'); its item's appeal times `examination` ('position'). Under
        'additive' a list has one reward, a sum of slot effects.
    examination
        For the 'position' model: each slot's chance of being looked at, from the top.
    impression
        The log has a row for each slot, and this column holds the id of its list.
    position
        With `impression`: the column that numbers a list's slots; 'position' if there is one, and
        otherwise they come in the order of their rows.
    slots
        The most slots that a list may have; by default as many as the log's longest.
    density
        Actions are numbers, and `propensity` and `target` are densities.
    bandwidth
        With `density`: `target_action` is spread evenly over this distance on each side.
    action_range
        With `density`: the lowest and the highest possible action.
    item_group
        A column of `items`. Weights compare the chances of the logged item's group, not its own.
    reward_model
        Cross-fit a model of each metric on `context`, the action and `items`.

        "trees" for LightGBM's, or an unfitted scikit-learn estimator.
    propensity_model
        For a log without propensities: cross-fit them on `context`. Nothing is then guaranteed.

        "trees" for LightGBM's, or an unfitted scikit-learn classifier.
    categorical
        Columns of a fitted model's context or items whose numbers are names of categories.
    model_rows
        About how many rows to sample for fitted models; 200,000 by default, or fewer if wide.
    predicted
        A reward model's column: a list over all actions, or its number for the logged one. With
        several metrics, say for which.
    expected
        Beside a number in `predicted`: columns of the model's mean under each target in turn.
    baseline
        The target that lifts and verdicts are measured against; the logger by default.
    estimator
        Compute only these estimates, with no intervals, lift or verdict.
    delta
        The error probability of each interval.
    guardrail
        Metrics or ratios that need not improve, but must be shown to worsen by less than this share
        of the baseline's value, such as 0.02.
    alpha
        The exponent of 'smoothed' and of the PAC-Bayes bound; chosen from the data by default.
    lam
        The PAC-Bayes bound's λ; chosen from the data by default.
    kl
        The PAC-Bayes bound's KL term, which is 0 for a target fixed beforehand.
    params
        Parameters by estimator, such as 10 for clipped.
    fresh
        These rows are new to the learned policies. Guarantees need this where a policy's training
        rows are too alike to be recognised. A summary that is read with it keeps it.
    selection
        How other parameters are chosen: 'mse' or 'slope'.
    format
        parquet, arrow, csv, tsv, jsonl, vw or dsjson, if a file's name does not tell.
    filesystem
        A PyArrow or fsspec file system on which the paths lie.
    predictions
        Vowpal Wabbit's predictions file for this log, read as the column 'target'.
    threads
        Threads to use; all cores by default.
    executor
        A Dask client, a Spark session or a concurrent.futures executor that reads the files.
    checkpoint
        A folder in which to keep progress, and from which to resume.

    Examples
    --------
    >>> monday, tuesday = (fastope.summarize(fastope.simulate(1000, seed=day)) for day in (1, 2))
    >>> (monday + tuesday).rows
    2000
    """
