"""What each form of formula means, with plain Patsy as the oracle."""

import random
import time

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hierreg.errors import DataError, FormulaError, LimitError

SIDES = [
    "1",
    "x + z",
    "0 + x",
    "x - 1",
    "x + f - x",
    "0 + x + 1",
    "x + f + h",
    "0 + f + h",
    "f * h * x",
    "f:h",
    "0 + f:h",
    "x:f + z:x",
    "f / x",
    "(x + z + f)**2",
    "(x + z):(f + h) - z:h",
    "np.log(x) + I(x**2) + I(x > 2) + abs(z)",
    "C(k) + C(f, Treatment('b')):x",
    "C(k, Poly) + C(f, Sum) + C(g, Helmert) + C(h, Diff)",
    "0 + C(k, Sum):z",
    "C(f, [[1, 2], [3, 4], [5, 6]])",
    "C(f, levels=['c', 'a', 'b'])",
    "C(k // 2) + C(x > 2)",
    "I(x > 100) + I(x > 0):z",
    "center(x) + standardize(z) + scale(k, ddof=1) + center(np.exp(center(z)))",
    "standardize(x, center=False) + standardize(z, rescale=False)",
    "bs(x, df=5):h + bs(z, knots=[0], degree=2, include_intercept=True)",
    "cr(x, df=4, constraints='center') + cc(z, 4)",
    "te(cr(x, df=3), cc(z, df=3), constraints='center')",
    "np.column_stack([x, z]) + np.where(z > 0, x, 0)",
    "np.max([x, z], axis=0) + cr(x, df=3, upper_bound=x.max() + 1)",
    "I((z > 0) | (x > 2)) + I(k | g)",
]


@pytest.mark.parametrize("side", SIDES)
def test_columns_are_patsys_in_fit_prediction_and_storage(build, reload, frame, side):
    expected = patsy.dmatrix(side, frame)
    encoder, rows = build(f"y ~ {side} | g", frame)
    design = encoder.design
    assert design.exog_names == expected.design_info.column_names
    assert design.terms == {
        name: tuple(range(span.start, span.stop))
        for name, span in expected.design_info.term_name_slices.items()
    }
    assert design.varying_names(design.factors[0]) == design.exog_names
    assert_allclose(rows.columns.T, expected, atol=1e-13)
    assert_array_equal(rows.endog, frame.y)
    for subset in ([17], [40, 3, 3, 12]):
        assert_allclose(encoder.encode(frame.iloc[subset]).columns.T, expected[subset], atol=1e-13)
    assert_array_equal(reload(encoder).encode(frame).columns, rows.columns)


@pytest.mark.parametrize(
    ("formula", "exog", "factors"),
    [
        ("y ~ x", "Intercept x", {}),
        ("y ~ x | g", "Intercept x", {"g": ["Intercept x"]}),
        ("y ~ x || g", "Intercept x", {"g": ["Intercept", "x"]}),
        ("y ~ (x + z) | (g)", "Intercept x z", {"g": ["Intercept x z"]}),
        ("y ~ (x | g)", "Intercept", {"g": ["Intercept x"]}),
        ("y ~ 0 + (1 | g)", "", {"g": ["Intercept"]}),
        ("y ~ (1 | g) + x - 1", "x", {"g": ["Intercept"]}),
        ("y ~ x + (0 + z | g)", "Intercept x", {"g": ["z"]}),
        ("y ~ x + (x || g)", "Intercept x", {"g": ["Intercept", "x"]}),
        ("y ~ 1 + (x | g) + (0 + z | g)", "Intercept", {"g": ["Intercept x", "z"]}),
        ("y ~ x:z + (0 + z:x | g)", "Intercept x:z", {"g": ["x:z"]}),
        ("y ~ h + (0 + h | g)", "Intercept h[T.v]", {"g": ["h[u] h[v]"]}),
        ("y ~ 1 | f + g", "Intercept", {"f": ["Intercept"], "g": ["Intercept"]}),
        ("y ~ 1 || f/g", "Intercept", {"f": ["Intercept"], "f:g": ["Intercept"]}),
        ("y ~ (1 | f:g) + (0 + x | g:f)", "Intercept", {"f:g": ["Intercept", "x"]}),
        ("y ~ x + (1 | f)\n| C(g)", "Intercept x", {"C(g)": ["Intercept x"], "f": ["Intercept"]}),
    ],
)
def test_bars(build, frame, formula, exog, factors):
    design = build(formula, frame)[0].design
    assert design.exog_names == exog.split()
    assert design.names[design.intercept] == "Intercept"
    blocks = {
        factor.name: [" ".join(design.varying_names(factor)[j] for j in b) for b in factor.blocks]
        for factor in design.factors
    }
    assert blocks == factors


def test_only_the_unparenthesised_bar_is_implicit(build, frame):
    design = build("y ~ x + (x | f) | g", frame)[0].design
    assert {factor.name: factor.implicit for factor in design.factors} == {"g": True, "f": False}


def test_nested_groups_are_sorted_combinations(build, frame):
    encoder, rows = build("y ~ 1 | f/h/g", frame)
    for factor, codes in zip(encoder.design.factors, rows.codes, strict=True):
        parts = factor.name.split(":")
        grouped = frame.groupby(parts)
        assert factor.labels.tolist() == grouped.size().index.tolist()
        assert factor.labels.names == parts
        assert_array_equal(codes, grouped.ngroup())
        assert codes.dtype == np.intp


def test_expressions_as_groups(build, frame):
    frame["a|b c"] = frame.f
    encoder, _ = build("y ~ 1 | Q('a|b c') + I(g // 20) + h.str.upper()", frame)
    labels = [factor.labels.tolist() for factor in encoder.design.factors]
    assert labels == [["a", "b", "c"], [0, 1, 2], ["U", "V"]]


@pytest.mark.parametrize(
    ("formula", "marked", "words"),
    [
        ("y ~ x | g | f", "|", "bar cannot"),
        ("y ~ x:(1 | g)", "|", "bar cannot"),
        ("y ~ x - (1 | g)", "|", "bar cannot"),
        ("y ~ x + (| g)", "|", "bar cannot"),
        ("y ~ x ||| g", "|", "bar cannot"),
        ("y ~ ((1 | f) | g)", "|", "bar cannot"),
        ("y | w ~ x", "y | w", "response"),
        ("y - z ~ x", "y - z", "I(...)"),
        ("C(k) ~ x", "C(k)", "numeric"),
        ("x | g", "x | g", "response"),
        ("y ~ x | 1", "1", "grouping"),
        ("y ~ x |", "|", "ended"),
        ("y ~ (0 | g)", "(0 | g)", "Nothing varies"),
        ("y ~ (1 | g) + (x | g)", "(x | g)", "twice"),
        ("y ~ k^2", "k^2", "I(k**2)"),
        ("y ~ I(k^2)", "I(k^2)", "I(k**2)"),
        ("y ~ np.log(k | g)", "np.log(k | g)", "bits"),
        ("y ~ xx", "xx", "Did you mean x?"),
        ("y ~ X", "X", "Did you mean x?"),
        ("y ~ price", "price", "The columns are 'y', 'x',"),
        ("y ~ lead(x)", "lead(x)", "The columns are"),
        ("y ~ lag(x)", "lag(x)", "panel="),
        ("y ~ np.log(xx)", "np.log(xx)", "Did you mean x?"),
        ("y ~ x z", "x z", "Q("),
        ("y ~ x(1)", "x(1)", "cannot be evaluated"),
        ("y ~ np.log", "np.log", "one value per row"),
        ("y ~ x.mean()", "x.mean()", "one value per row"),
        ("y ~ np.ones((60, 0))", "np.ones((60, 0))", "no columns"),
        ("y ~ x[:3]", "x[:3]", "3 values"),
        ("y ~ x.map(lambda v: v)", "x.map(lambda v: v)", "Define a function"),
        ("y ~ C(f, Treatment('q'))", "C(f, Treatment('q'))", "not found"),
        ("y ~ C(f, [[1], [2]])", "C(f, [[1], [2]])", "3 levels"),
        ("y ~ C(f, levels=['a', 'a'])", "C(f, levels=['a', 'a'])", "distinct"),
        ("y ~ 0", "y ~ 0", "no columns"),
    ],
)
def test_errors_point_into_the_formula(build, frame, formula, marked, words):
    with pytest.raises(FormulaError) as raised:
        build(formula, frame)
    *message, line, carets = str(raised.value).splitlines()
    assert words in " ".join(message)
    assert line.strip() == formula
    assert line[carets.index("^") : len(carets)] == marked


def test_columns_and_variables_do_not_shadow_functions(build, frame):
    data = frame.assign(C=frame.k, np=frame.x, I=frame.z, scale=frame.w)
    _, rows = build("y ~ 0 + C(C) + np.log(np) + I(I * scale) + center(x)", data, {"center": 3})
    expected = patsy.dmatrix("0 + C(k) + np.log(x) + I(z * w) + center(x)", frame)
    assert_allclose(rows.columns.T, expected, atol=1e-14)


def test_awkward_column_names(build, frame):
    data = frame.rename(columns={"x": "µ", "z": "class", "w": 7, "y": "unit price"})
    encoder, rows = build("Q(name) ~ 0 + I(µ * 2) + class + Q(7)", data, {"name": "unit price"})
    assert_array_equal(rows.columns, [frame.x * 2, frame.z, frame.w])
    assert encoder.data_columns == ("unit price", "µ", "class", 7)
    with pytest.raises(FormulaError, match=r"Q\('a.b'\)"):
        build("y ~ a.b", frame.assign(**{"a.b": 1}))
    with pytest.raises(FormulaError, match="named 'Intercept'"):
        build("y ~ Intercept", frame.assign(Intercept=frame.x))


def test_generated_sides_agree_with_patsy(build, frame):
    rng = random.Random(1)

    def side(depth):
        if depth == 0:
            return rng.choice(["x", "z", "f", "h", "C(k)"])
        left, right = side(depth - 1), side(rng.randrange(depth))
        return f"({left} {rng.choice('++-*:/')} {right}{rng.choice(['', '', '', ' - 1', ' + 0'])})"

    for _ in range(40):
        text = f"w + {side(3)}{rng.choice(['', ' - 1', ' + 0 + 1', ' - 0'])}"
        expected = patsy.dmatrix(text, frame)
        encoder, rows = build(f"y ~ {text}", frame)
        assert encoder.design.exog_names == expected.design_info.column_names, text
        assert_array_equal(rows.columns.T, expected)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_mangled_formulas_give_a_design_or_a_pointer(build, frame):
    rng = random.Random(2)
    starts = [f"y ~ {side} | g" for side in SIDES] + ["y ~ x + (x || f/g) + (1 | h)"] * 10
    pieces = [*"|~+-*/:()[]{}'\",.^#\\$?!=@%&;01xfé² \0\n", "||", "**", "C(", "Q(", " if ", '"""']
    built = 0
    for _ in range(1500):
        text = rng.choice(starts)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", rng.choice(pieces)]) + text[at + rng.randrange(3) :]
        try:
            encoder, rows = build(text, frame)
        except FormulaError as error:
            assert set(str(error).splitlines()[-1].strip()) == {"^"}, text
        except (DataError, LimitError):
            continue
        else:
            assert rows.columns.shape == (len(encoder.design.names), len(rows.endog)), text
            assert np.isfinite(rows.columns).all(), text
            built += 1
    assert built > 50


def test_a_thousand_predictors(build):
    values = np.random.default_rng(3).normal(size=(20, 1000))
    data = pd.DataFrame(values).add_prefix("x")
    _, rows = build(f"x0 ~ 0 + {' + '.join(data.columns)}", data)
    assert_array_equal(rows.columns.T, values)


MANY = " + ".join(f"x{j}" for j in range(30))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ id",
        "y ~ C(a):C(b)",
        "y ~ (C(a):C(b) | b)",
        "y ~ bs(y, df=100000)",
        f"y ~ ({MANY})**20",
        f"y ~ ({MANY})**5",
        f"y ~ ({MANY}):({MANY}):({MANY}):({MANY})",
        "y ~ " + MANY.replace("+", "*"),
        "y ~ " + "(" * 300 + "a" + ")" * 300,
        "y ~ " + "+" * 3000 + "a",
        "y ~ " + "a + " * 100_000 + "a",
        "y ~ I(" + "a + " * 5000 + "a)",
    ],
    ids=lambda formula: formula[:30],
)
def test_limits_are_refused_at_once(build, formula):
    n = np.arange(100_000)
    data = {"y": n / 2, "a": n % 300, "b": n % 301}
    if "id" in formula:
        data["id"] = [f"id{i}" for i in n]
    start = time.process_time()
    with pytest.raises(LimitError):
        build(formula, data)
    assert time.process_time() - start < 1


def test_a_design_larger_than_memory_is_refused(build, frame, monkeypatch):
    monkeypatch.setattr("hierreg.formula.limits.memory_limit", lambda: 8 * len(frame) * 3)
    assert build("y ~ f", frame)[1].columns.shape == (3, len(frame))
    with pytest.raises(LimitError, match=r"With x.*memory"):
        build("y ~ f + x", frame)


def test_a_sum_of_conditions_counts_them(build, frame):
    data = frame.assign(a=frame.x > 2, b=frame.z > 0)
    encoder, rows = build("y ~ 0 + I(a + b) + I((x > 2) - (z > 0)) + np.exp(a)", data)
    a, b = data.a.astype(int), data.b.astype(int)
    assert_array_equal(rows.columns, [a + b, a - b, np.exp(a)])
    assert_array_equal(encoder.encode(data[:1]).columns, rows.columns[:, :1])


@pytest.mark.parametrize(
    ("side", "words"),
    [
        ("x + x**2", r"I\(x\*\*2\)"),
        ("log(x)", "np.log"),
        ("factor(k)", r"C\(k\)"),
        ("`x`", r"Q\('x'\)"),
        ("I(x > 2 and z > 0)", r"\(x > 0\) & "),
        ("max(x, 2)", "np.maximum"),
        ("np.maximum(x, z, w)", "maximum takes 2 values"),
        ("np.log(x, w)", "log takes 1 value,"),
    ],
)
def test_habits_from_elsewhere_are_told_what_to_write(build, frame, side, words):
    with pytest.raises(FormulaError, match=words):
        build(f"y ~ {side}", frame)


@pytest.mark.parametrize("term", ["center(t)", "bs(t, df=4)", "standardize(t - t.min())"])
@pytest.mark.parametrize("zone", [None, "UTC"])
def test_transforms_do_not_count_dates_in_the_unit_of_their_dtype(build, frame, term, zone):
    with pytest.raises(DataError, match="dates or times"):
        build(f"y ~ {term}", frame.assign(t=pd.date_range("2020", periods=60, tz=zone)))


@pytest.mark.parametrize(
    "options",
    ["df=4, degree=0", "df=3, degree=1", "df=7, include_intercept=True", "knots=[2.5, 1.5, 1.5]"],
)
def test_b_splines_are_patsys(build, frame, options):
    side = f"0 + bs(x, {options})"
    assert_allclose(
        build(f"y ~ {side}", frame)[1].columns.T, patsy.dmatrix(side, frame), atol=1e-14
    )


def test_a_spline_is_continuous_at_a_knot_on_its_upper_bound(build, frame):
    encoder, _ = build("y ~ 0 + bs(x, df=5)", frame.assign(x=frame.x.clip(upper=2)))
    top, below = encoder.encode({"x": [2, 2 - 1e-9]}).columns.T
    assert_allclose(top, below, atol=1e-7)
    assert top.sum() == pytest.approx(1)


def test_b_splines_of_many_tied_rows_are_patsys(build):
    x = np.random.default_rng(4).exponential(size=20_000).round(1)
    expected = patsy.dmatrix("0 + bs(x, df=9, degree=4)", {"x": x})
    _, rows = build("x ~ 0 + bs(x, df=9, degree=4)", {"x": x})
    assert_allclose(rows.columns.T, expected, atol=1e-14)


def test_values_in_another_order_than_the_rows_are_refused(build, frame):
    term = "x.groupby(g).expanding().mean()"
    with pytest.raises(FormulaError, match=r"another order.*sort_index"):
        build(f"y ~ 0 + {term}", frame)
    expected = frame.groupby("g").x.cumsum() / (frame.groupby("g").cumcount() + 1)
    assert_allclose(build(f"y ~ 0 + {term}.sort_index(level=-1)", frame)[1].columns[0], expected)


def test_a_lookup_by_shuffled_row_numbers_is_not_a_reordering(build, frame):
    data, prices = frame.assign(item=np.arange(60)[::-1]), {"prices": {i: i / 2 for i in range(60)}}
    _, rows = build("y ~ 0 + pd.Series(prices)[item]", data, prices)
    assert_array_equal(rows.columns[0], data.item / 2)


def test_the_last_digits_of_long_ids_are_kept(build, frame):
    data = frame.assign(id=10**18 + np.arange(60))
    encoder, rows = build("y ~ 0 + I(id % 10)", data)
    assert_array_equal(rows.columns[0], np.arange(60) % 10)
    assert_array_equal(encoder.encode(data).columns, rows.columns)
    with pytest.raises(FormulaError, match="more digits of 'id'"):
        build("y ~ 0 + I(id % 10)", frame.assign(id=frame.k))[0].encode(data)
