"""Fitting a log's models, one set for each fold."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastope.events.faults import Faults
from fastope.features.catalogue import load_catalogue
from fastope.features.discovery import FIRST_ROWS, describe_columns
from fastope.features.inputs import InputColumns
from fastope.fitting.learners import EstimatorLearner, Learner, Predictor, TreeLearner
from fastope.fitting.propensities import Logger, fit_logger
from fastope.fitting.rewards import fit_rewards
from fastope.fitting.sample import MAX_SAMPLE_VALUES, FoldedSample, draw_training
from fastope.folds.assignment import FoldAssigner
from fastope.folds.splits import NumberedLog
from fastope.kinds.settings import Settings
from fastope.logs.batch import Kind, Request
from fastope.options.evaluation import EvaluateOptions
from fastope.options.fitting import FOLDS
from fastope.parallel.pool import map_in_order, thread_count


@dataclass(frozen=True)
class FoldModels:
    """They saw no row of their fold."""

    rewards: list[Predictor] | None  # by metric
    logger: Logger | None


@dataclass(frozen=True)
class CrossFitted:
    assigner: FoldAssigner
    actions: np.ndarray  # the codes of all the log's actions, if it has no candidates
    sampled_rows: int
    by_fold: list[FoldModels]


class Fitter:
    def __init__(self, settings: Settings, options: EvaluateOptions) -> None:
        assert settings.fitted
        self._events, self._fitted, self._options = settings.events, settings.fitted, options
        self._threads = thread_count(options.threads)
        self._reward, self._propensity = map(self._learner, ("reward_model", "propensity_model"))

    def fit(self, log: NumberedLog) -> CrossFitted:
        columns = self._input_columns(log)
        with_candidates = bool(self._propensity and columns.source.column)
        most = MAX_SAMPLE_VALUES / (columns.width + 2)
        if with_candidates:
            batch = log.first_batch(
                Request({str(columns.source.column): Kind.ID}, batch_rows=FIRST_ROWS)
            )
            most /= max(len(columns.source.entries(Faults(batch))[1]) / batch.rows, 1)
        rate = min(self._fitted.sample_rows, most) / log.rows
        assigner = FoldAssigner(
            self._events, columns, (1 / FOLDS,) * FOLDS, seed=0, common=np.empty(0, np.int64)
        )
        training = draw_training(log, assigner, rate, with_candidates)
        fits = map_in_order(partial(self._fit_fold, training), range(FOLDS), self._threads)
        by_fold = [models for _, models in fits]
        return CrossFitted(training.assigner, training.actions, len(training.folds), by_fold)

    def _learner(self, option: str) -> Learner | None:
        if (model := getattr(self._options, option)) is None:
            return None
        if isinstance(model, str):
            return TreeLearner(max(self._threads // FOLDS, 1))
        return EstimatorLearner(option, model, calibrated=option == "propensity_model")

    def _fit_fold(self, training: FoldedSample, fold: int) -> FoldModels:
        return FoldModels(
            fit_rewards(self._reward, training, fold) if self._reward else None,
            fit_logger(self._propensity, training, fold) if self._propensity else None,
        )

    def _input_columns(self, log: NumberedLog) -> InputColumns:
        events, options, catalogue = self._events, self._options, None
        categorical = tuple(options.categorical or ())
        context = describe_columns(log.first_batch, self._fitted.context, categorical)
        if options.items is not None:
            how = {"categorical": categorical, "filesystem": options.filesystem}
            catalogue = load_catalogue(options.items, events.action, **how)
        return InputColumns.describe(log.first_batch, context, events, catalogue, categorical)
