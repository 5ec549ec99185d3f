"""`fastope.learn`."""

from dataclasses import replace

from fastope.events.impressions import ImpressionLog
from fastope.events.rewriting import event_rewrite
from fastope.folds.assignment import decision_request
from fastope.folds.splits import open_numbered
from fastope.learning.dataset import TRAINING, Role, first_fault
from fastope.learning.fit import Fit, Training
from fastope.learning.holdout import certify_on_holdout
from fastope.learning.items import fit_items
from fastope.learning.pac_bayes import train_and_certify
from fastope.learning.settings import implied_candidates, make_settings
from fastope.learning.setup import Setup, prepare, unknown_kinds
from fastope.learning.trees import fit_tree_policy
from fastope.learning.tuning import tune
from fastope.logs.batch import Kind
from fastope.logs.sources import open_log
from fastope.options.base import takes
from fastope.options.learning import LearnOptions
from fastope.options.reading import SourceOptions
from fastope.parallel.pool import thread_count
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
    settings = make_settings(log.defaults, options)
    events = settings.events
    log = event_rewrite(events).of_log(log)
    implied = dict.fromkeys(filter(None, [implied_candidates(settings)]), Kind.ID)
    request = decision_request(events, unknown_kinds(settings) | implied, settings.slate)
    if (slate := settings.slate) and slate.impression:
        by_slot = events.action, events.propensity, events.metrics[0].name
        log = ImpressionLog(log, request, slate, by_slot, threads)
    with serial_blas(), open_numbered(log, events, request, threads, executor) as rows:
        return _fit(prepare(rows, settings))


def _fit(setup: Setup) -> Fit:
    settings = setup.settings
    if settings.certificate == "holdout":
        training = _train(setup)
        training = training._replace(policy=setup.as_served(training.policy))
        certificate = certify_on_holdout(setup, training.policy)
    else:
        training, certificate = train_and_certify(setup)
    return Fit(
        **vars(replace(certificate, warnings=_warnings(setup) + certificate.warnings)),
        policy=training.policy.changed(history=setup.history),
        prior=training.prior and training.prior.changed(history=setup.history),
        objective=training.objective,
        details=training.details,
        certificate=settings.certificate,
        delta=settings.delta,
        seed=settings.seed,
        rows=setup.rows(*Role),
        training_rows=setup.rows(*TRAINING),
        skipped=setup.stats.skipped,
        passes=setup.log.passes,
    )


def _train(setup: Setup) -> Training:
    """On the training rows alone. The policy neither explores nor knows its history yet."""
    if setup.settings.family == "trees":
        return fit_tree_policy(setup)
    return fit_items(setup) if setup.source.has_items else tune(setup)


def _warnings(setup: Setup) -> list[str]:
    stats, encoding, warnings = setup.stats, setup.encoding, []
    if stats.skipped:
        first = first_fault(setup.log, setup.assigner, stats)
        warnings.append(f"{stats.skipped:,} rows were skipped. The first: {first}")
    if not setup.source.column and len(stats.widths) > 1:
        warnings.append(
            "The rows' lists differ in length, and the policy chooses among all actions. A choice "
            "that a row does not offer counts as the worst outcome, unless --candidates names "
            "those on offer."
        )
    for column, table in zip(encoding.columns, encoding.tables or (), strict=False):
        if not table.size:
            warnings.append(f"No value of {column.name!r} recurs often enough to learn from.")
    return warnings
