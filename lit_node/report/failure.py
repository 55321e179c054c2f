"""Whether a fit has failed, in words, and what to try."""

from collections.abc import Mapping
from typing import Any

from lit_node.report.verdict import error_of, unseen
from lit_node.support.terminal import percent

# A chaotic system's long rollout is no better than the mean, however good the model. So a model
# has failed only if its error is also over this share of persistence's while the state first moves.
_EARLY_SKILL = 0.5

_AGAINST_BLOW_UP = (
    "Try more solver steps (--model.substeps), training on longer rollouts "
    "(--model.rollout_length), or a lower --model.learning_rate"
)
_FOR_A_TABLE = (
    "If a variable was not measured, try --model.hidden_states 1. If something drives the system, "
    "name it with --data.inputs"
)
_FOR_A_FIELD = (
    "If something drives the system, name it with --data.inputs. If the flow keeps to a few "
    "patterns, try --model.network lit_node.networks.PodNetwork"
)
_CHECK = "`lit-node inspect FILE` shows whether the file was read as you meant."


def never_validated(summary: Mapping[str, Any]) -> bool:
    """Whether every epoch's validation rollout blew up, and no reduced model took over.

    JSON has null for an infinite error.
    """
    if (summary.get("kept") or {}).get("model") == "reduced":
        return False
    best = summary.get("val") or {}
    return best.get("blew_up", best.get("mean_error", 0) is None)


def failure(summary: Mapping[str, Any]) -> str | None:
    """What went wrong and what to try, or None if the scores show no failure."""
    cases = unseen(summary.get("test") or {})
    remedy = _FOR_A_TABLE if summary.get("is_table") else _FOR_A_FIELD
    lost = [name for name, each in cases.items() if each["blow_up_time"] is not None]
    if never_validated(summary) or lost:
        where = (
            "in the validation of every epoch"
            if never_validated(summary)
            else f"on {len(lost)} of {len(cases)} scored cases, first of them {lost[0]}"
        )
        return (
            f"This fit failed: its rollout blew up {where}. {_AGAINST_BLOW_UP}. {remedy}. {_CHECK}"
        )
    if cases and all(_has_no_skill(each, summary["error"]) for each in cases.values()):
        least = percent(min(map(error_of, cases.values())))
        return (
            f"This fit failed: with an error of {least} at best, it does no better than a constant "
            f"state. {remedy}. More epochs (--trainer.max_epochs) may help too. {_CHECK}"
        )
    return None


def _has_no_skill(result: Mapping[str, Any], norm: str) -> bool:
    # Relative to the fluctuation, the training mean scores about 100%.
    constant = min(error_of(result, "persistence"), 1 if norm == "fluctuation" else float("inf"))
    early = result.get("early_error_over_persistence")
    return early is not None and early > _EARLY_SKILL and error_of(result) >= constant
