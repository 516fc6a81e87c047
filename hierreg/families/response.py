"""Read the argument `family`, and check that the response suits it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hierreg.arrays import Bools
from hierreg.data.columns import Column, as_numbers, count_rows
from hierreg.data.design import Design, FamilyChoice, Rows
from hierreg.data.frames import InputFrame
from hierreg.errors import DataError, FormulaError, OptionError, listing, names_option, read_option
from hierreg.families.family import FAMILIES
from hierreg.formula.call import ModelCall
from hierreg.formula.encoder import Encoder
from hierreg.formula.formula_design import from_formula
from hierreg.formula.parser import summed_response


def read_family(family: Any) -> FamilyChoice | None:
    """Read a family's name or a statsmodels family. None stands for the normal model."""
    names = ["gaussian", *FAMILIES]
    if isinstance(family, str):
        name = read_option("family", family, names)
        return None if name == "gaussian" else FamilyChoice(name, next(iter(FAMILIES[name])))
    from statsmodels.genmod.families import Family

    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if not isinstance(family, Family):
        raise OptionError(
            f"family must be one of {listing(names)} or a statsmodels family, not {family!r}."
        )
    name, link = read_option("family", type(family).__name__, names), type(family.link).__name__
    links = list(FAMILIES.get(name, ["identity"]))
    if not (matching := [each for each in links if names_option(link, each)]):
        raise OptionError(
            f"The {name} family takes the link{'s' * (len(links) > 1)} {listing(links)}, not "
            f"{link}. Write family={name!r} for the {links[0]} link."
        )
    alpha = getattr(family, "alpha", None)
    if alpha is not None and not 0 < alpha < np.inf:
        raise OptionError(
            f"The negative binomial's alpha must be positive, not {alpha!r}. "
            "family='negative_binomial' estimates it."
        )
    return None if name == "gaussian" else FamilyChoice(name, matching[0], alpha and float(alpha))


def encode_formula(call: ModelCall, data: Any, family: FamilyChoice) -> tuple[Encoder, Rows]:
    """`from_formula` for a family. ``successes + failures ~`` becomes a share with weights."""
    shares = as_shares(call, data, family)
    with explaining_text(family):
        encoder, rows = from_formula(shares, data)
    return with_family(name_response(encoder, call, family), rows, family)


@contextmanager
def explaining_text(family: FamilyChoice) -> Iterator[None]:
    """Add advice to the error for a binomial response that is not numeric."""
    try:
        yield
    except (DataError, FormulaError) as error:
        if family.name == "binomial" and re.match("The response.* must be numeric", str(error)):
            advice = "Say which value is the success, as in `I(answer == 'yes') ~ ...`."
            raise type(error)(f"{error}\n{advice}") from None
        raise


def name_response(encoder: Encoder, call: ModelCall, family: FamilyChoice) -> Encoder:
    """Record the family, and the response as the user wrote it before `as_shares`."""
    design = replace(encoder.design, family=family)
    if family.name == "binomial" and (summed := summed_response(call.formula)):
        design = replace(design, formula=call.formula, endog_name=" + ".join(summed[:2]))
    return replace(encoder, design=design)


def as_shares(call: ModelCall, data: Any, family: FamilyChoice) -> ModelCall:
    """Check ``successes + failures ~`` and rewrite it. Any other call is returned as it is."""
    if family.name != "binomial" or (summed := summed_response(call.formula)) is None:
        return call
    if call.weights is not None:
        raise OptionError(
            "With `successes + failures ~`, the number of trials is already the row's weight. "
            "Leave out weights, or write the share of successes as the response, and multiply "
            "the weights by the trials."
        )
    successes, failures, right = summed
    trials = f"{successes} + {failures}"
    # Multiplying by 1.0 keeps small integer types from overflowing, and booleans from being or-ed.
    exact = f"1.0 * {successes} + {failures}"
    shares = replace(call, formula=f"I({successes} / ({exact})) ~{right}", weights=exact)
    table = InputFrame(data)
    for name in filter(str.isidentifier, (successes, failures)):
        if name not in table and name not in call.env.namespace:
            raise DataError(f"The response {trials} needs a column {name!r}, which the data lack.")
        if name in table and (negative := _is_negative(table[name], name)).any():
            raise DataError(
                f"The count {name!r} is negative in {count_rows(negative)}. If such values are "
                "codes for missing data, make them NaN."
            )
    return shares


def _is_negative(column: Column, name: str) -> Bools:
    negative: Bools = as_numbers(column, name) < 0
    return negative if column.missing is None else negative & ~column.missing


def with_family(encoder: Encoder, rows: Rows, family: FamilyChoice) -> tuple[Encoder, Rows]:
    """Record the family in the design, once the response is known to lie in its range."""
    design = replace(encoder.design, family=family)
    check_response(design, rows)
    return replace(encoder, design=design), rows


def check_response(design: Design, rows: Rows) -> None:
    """Refuse training rows whose response the design's family cannot give."""
    y, family = rows.endog, design.family
    assert y is not None and family is not None

    def refuse(wrong: Bools, fault: str, advice: str) -> None:
        if wrong.any():
            raise DataError(
                f"The response {design.endog_name} {fault} in {count_rows(wrong)} (such as "
                f"{y[wrong][0]:g}), which family={family.name!r} cannot give. {advice}"
            )

    if family.name == "gamma":
        refuse(y <= 0, "is not positive", "For amounts with zeros, use family='poisson'.")
    elif family.name != "binomial":
        refuse(y < 0, "is negative", "If such values are codes for missing data, make them NaN.")
    else:
        advice = (
            "Give 0 or 1, as `I(y == 2) ~` does; or counts, as `successes + failures ~`, neither "
            "of them negative; or a proportion, with the number of trials as weights=."
        )
        refuse((y < 0) | (y > 1), "lies outside 0 to 1", advice)
        if rows.weights is None:
            refuse((y > 0) & (y < 1), "is a proportion without a number of trials", advice)
