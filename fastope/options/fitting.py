"""The options of the models that `evaluate` fits itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastope.errors import InputError, flag, require_choice
from fastope.options.base import Options
from fastope.options.checks import whole
from fastope.options.spellings import ManyColumns, Spelling

FOLDS, SAMPLE_ROWS = 3, 200_000
# It stands in for fitted propensities until a batch's are known.
CONSTANT_PROPENSITY = "1.000000"
_EXCLUSIVE = {
    "reward_model": ("predicted", "expected"),
    # A row with a count holds all the events of its action, which the other folds would then lack.
    "propensity_model": (
        *("propensity", "log_propensity", "inverse_propensity"),
        *("max_weight", "count", "trials"),
    ),
}


def _model(option: str, value: Any) -> Any:
    if isinstance(value, str):
        require_choice(option, value, ["trees"])
        return value
    predicts = "predict_proba" if option == "propensity_model" else "predict"
    if isinstance(value, type) or not all(
        hasattr(value, n) for n in ("fit", "get_params", predicts)
    ):
        raise InputError(
            f'{option} takes "trees", or a scikit-learn estimator that has {predicts}, such as '
            f"LogisticRegression(); not {value!r:.60}."
        )
    return value


@dataclass(frozen=True, kw_only=True)
class FittingOptions(Options):
    heading = "Fitted models"

    reward_model: Annotated[Any, _model, Spelling(form="trees")] = None
    """Cross-fit a model of each metric on `context`, the action and `items`.

    "trees" for LightGBM's, or an unfitted scikit-learn estimator."""
    propensity_model: Annotated[Any, _model, Spelling(form="trees")] = None
    """For a log without propensities: cross-fit them on `context`. Nothing is then guaranteed.

    "trees" for LightGBM's, or an unfitted scikit-learn classifier."""
    categorical: ManyColumns = None
    """Columns of a fitted model's context or items whose numbers are names of categories."""
    model_rows: Annotated[int | None, whole(100, 10**7)] = None
    """About how many rows to sample for fitted models; 200,000 by default, or fewer if wide."""


@dataclass(frozen=True)
class Fitted:
    """How a summary's models were fitted. An estimator goes by the name of its class."""

    reward_model: str | None
    propensity_model: str | None
    context: list[str]
    items: bool
    sample_rows: int  # at most, roughly

    @property
    def assumption(self) -> str | None:
        if not self.propensity_model:
            return None
        if not self.context:
            return "The logger is assumed to have chosen alike in all rows; nothing is guaranteed."
        shown = ", ".join(self.context[:5]) + ", …" * (len(self.context) > 5)
        return (
            f"Propensities were fitted, assuming that the logger saw nothing about the reward "
            f"beyond {shown}, and that the models are close to right; nothing is guaranteed."
        )


def fitted_as(given: Any, targets: Sequence[Mapping[str, Any]]) -> Fitted | None:
    """From `evaluate`'s options, and the targets' identities."""
    if given.reward_model is None and given.propensity_model is None:
        for option in filter(given.__dict__.get, ("categorical", "model_rows")):
            raise InputError(f"{flag(option)} applies to a fitted model, and none is given.")
        return None
    for model, others in _EXCLUSIVE.items():
        for other in others if getattr(given, model) is not None else ():
            if getattr(given, other):
                raise InputError(f"Give {flag(model)} or {flag(other)}, not both.")
    of_policy = next((each["context"] for each in targets if each["kind"] == "policy"), ["context"])
    return Fitted(
        _name(given.reward_model),
        _name(given.propensity_model),
        list(of_policy if given.context is None else given.context),
        given.items is not None,
        given.model_rows or SAMPLE_ROWS,
    )


def _name(model: Any) -> str | None:
    return model if model is None or isinstance(model, str) else type(model).__name__
