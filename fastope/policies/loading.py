"""From a file to a policy of its family."""

from typing import Any

from fastope.errors import InputError
from fastope.policies.archive import VERSION, Arrays, Saved, common_parts, under, within
from fastope.policies.base import Policy
from fastope.policies.bilinear import BilinearPolicy
from fastope.policies.linear import FAMILIES
from fastope.policies.trees import TreePolicy
from fastope.storage import FilePath, is_path, read_archive

_FAMILIES: dict[str, type[Policy]] = {**FAMILIES, "bilinear": BilinearPolicy, "trees": TreePolicy}


def load_policy(path: FilePath) -> Policy:
    """Read a policy that `Policy.save` or `fastope learn` wrote.

    Examples
    --------
    >>> fastope.SoftmaxPolicy([[1.0, 0.0], [0.0, 1.0]]).save("policy.npz")
    >>> fastope.load_policy("policy.npz").actions
    (0, 1)
    """
    with read_archive(path, "policy", VERSION) as saved:
        header, arrays = _from_version_1(*saved) if saved[0]["version"] == 1 else saved
        if (family := _FAMILIES.get(header["family"])) is None:
            raise InputError(
                f"{path} holds a policy of the family {header['family']!r:.40}, which this fastope "
                "does not know. Upgrade fastope."
            )
        try:
            common = common_parts(header, arrays)
            return family.from_model(header["model"], within("model", arrays), **common)
        except InputError as error:
            raise ValueError(error) from None  # to be reported as damage to this file


def as_policy(policy: Any, option: str = "policy") -> Policy:
    if isinstance(policy, Policy):
        return policy
    if is_path(policy):
        return load_policy(policy)
    raise InputError(
        f"{option} takes a policy, such as fastope.GaussianPolicy(mean), or the path of a saved "
        f"one, not a {type(policy).__name__}."
    )


def _from_version_1(header: dict[str, Any], arrays: Arrays) -> Saved:
    """It held a linear policy that did not explore, with all its arrays side by side."""
    context = {key: header[key] for key in ("columns", "labels")}
    return {
        "family": header["family"],
        "actions": header["actions"],
        "explore": 0.0,
        "candidates": {"column": None, "id_name": "action", "fields": []},
        "model": {"sigma": header["sigma"]},
        "context": None if header["columns"] is None else context,
        "catalogue": None,
        "history": [
            entry | {"hashed_columns": entry["witnesses"], "distinct": entry["telling"]}
            for entry in header["marks"]
        ],
    }, under("model", arrays) | under("context", arrays) | under("history", arrays)
