"""`fastope.learn`."""

from collections.abc import Sequence
from typing import Any, Unpack

from fastope.errors import require_choice
from fastope.events.options import EventArguments, Names, event_options
from fastope.events.reading import event_request
from fastope.execution.threads import thread_count
from fastope.folds.assignment import Role
from fastope.folds.splits import open_numbered
from fastope.learning.fit import Fit
from fastope.learning.holdout import certify_on_holdout
from fastope.learning.pac_bayes import train_and_certify
from fastope.learning.settings import make_settings
from fastope.learning.setup import TRAINING, Setup, prepare, unknown_kinds
from fastope.learning.tuning import tune
from fastope.logs.sources import open_log
from fastope.policies.blas import serial_blas
from fastope.policies.linear import ActionId, Policy
from fastope.storage import FilePath


def learn(
    source: Any,
    *,
    context: Names | None = None,
    categorical: Names | None = None,
    actions: int | Sequence[ActionId] | None = None,
    prior: Policy | FilePath | None = None,
    fresh: bool = False,
    policy: str | None = None,
    objective: str | None = None,
    certificate: str = "holdout",
    alpha: float | None = None,
    lam: float | None = None,
    delta: float = 0.05,
    holdout: float = 0.15,
    sharpen: bool = True,
    seed: int = 0,
    memory_mb: float = 1000,
    format: str | None = None,
    filesystem: Any = None,
    threads: int | None = None,
    executor: Any = None,
    **reading: Unpack[EventArguments],
) -> Fit:
    """Learn a policy from a log, and certify its value.

    `source`, and the options that say how to read it (`reward`, `propensity`, `action`, `count`,
    `cluster` and so on), are those of `evaluate`. docs/learning.md describes the rest.
    """
    for name in reading:
        require_choice("option", name, [*EventArguments.__annotations__, *learn.__kwdefaults__])  # type: ignore[misc]
    thread_count(threads)
    log = open_log(source, format=format, filesystem=filesystem)
    settings = make_settings(
        event_options(log.defaults, **reading),
        context=context,
        categorical=categorical,
        actions=actions,
        prior=prior,
        fresh=fresh,
        policy=policy,
        objective=objective,
        certificate=certificate,
        alpha=alpha,
        lam=lam,
        delta=delta,
        holdout=holdout,
        sharpen=sharpen,
        seed=seed,
        memory_mb=memory_mb,
    )
    request = event_request(settings.events, unknown_kinds(settings), needs_action=True)
    with serial_blas(), open_numbered(log, settings.events, request, threads, executor) as parts:
        return _fit(prepare(parts, settings))


def _fit(setup: Setup) -> Fit:
    settings, warnings = setup.settings, _warnings(setup)
    if settings.certificate == "holdout":
        training = tune(setup)
        certificate, more = certify_on_holdout(setup, training.policy)
        warnings += more
    else:
        training, certificate = train_and_certify(setup)
    return Fit(
        settings.events.metrics[0],
        settings.objective,
        settings.certificate,
        settings.delta,
        settings.seed,
        rows=int(setup.events(*Role)),
        training_rows=int(setup.events(*TRAINING)),
        skipped=setup.stats.skipped,
        warnings=warnings,
        training=training,
        result=certificate,
    )


def _warnings(setup: Setup) -> list[str]:
    stats, encoding, warnings = setup.stats, setup.prior.encoding_for(None), []
    if stats.skipped:
        warnings.append(f"{stats.skipped:,} rows were skipped. The first: {stats.first_fault}")
    if min(stats.widths, default=len(setup.prior.actions)) < len(setup.prior.actions):
        warnings.append(
            "Some rows offer only some of the actions, and the policy chooses among them all. A "
            "choice that a row does not offer counts as the worst outcome."
        )
    for column, table in zip(encoding.columns, encoding.tables or (), strict=False):
        if not table.size:
            warnings.append(f"No value of {column.name!r} recurs often enough to learn from.")
    return warnings
