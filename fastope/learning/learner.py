"""`fastope.learn`."""

from fastope.events.options import event_options
from fastope.events.reading import event_request
from fastope.events.rewriting import event_rewrite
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
from fastope.options.base import takes
from fastope.options.learning import LearnOptions
from fastope.options.reading import SourceOptions
from fastope.policies.blas import serial_blas


@takes(LearnOptions)
def learn(options: LearnOptions) -> Fit:
    """Learn a policy from a log, and certify its value.

    Examples
    --------
    >>> fit = fastope.learn(fastope.simulate(2000, actions=3), context="context")
    >>> fit.policy.actions
    (0, 1, 2)
    """
    threads, executor = options.threads, options.executor
    thread_count(threads)
    log = open_log(options.source, **options.values(SourceOptions))
    settings = make_settings(event_options(log.defaults, options), options)
    log = event_rewrite(settings.events).of_log(log)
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
