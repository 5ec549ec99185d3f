"""The options of the models that `evaluate` fits itself."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastope.errors import InputError, require_choice
from fastope.options.base import Options
from fastope.options.checks import whole
from fastope.options.spellings import ManyColumns, Spelling

FOLDS, SAMPLE_ROWS = 3, 200_000
# It stands in for fitted propensities until a batch's are known.
CONSTANT_PROPENSITY = "1.000000"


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
