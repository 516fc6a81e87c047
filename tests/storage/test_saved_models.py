"""Saving models, and opening those that were pickled before they could be saved."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from patsy import stateful_transform

import hierreg
from tests.storage import pickled_models
from tests.storage.examples import MODELS, shops, snapshot
from tests.streamed import assert_same_fit, sales

PICKLES = Path(__file__).with_name("pickles")
SCRIPT = pickled_models.local_code().with_outer_namespace({"squash": pickled_models.squash})
DATA = sales()


def assert_results(actual, expected):
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        if " labels " in key or key.endswith(("terms", "summary")):
            assert actual[key] == values
        else:
            assert_allclose(actual[key], values, rtol=1e-8, atol=1e-10, err_msg=key)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_the_originals_results(name, tmp_path):
    model = MODELS[name](shops())
    model.save(tmp_path / "model")
    loaded = hierreg.load(tmp_path / "model")
    assert type(loaded) is type(model)
    assert_results(snapshot(loaded), snapshot(model))


@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster"}])
def test_a_model_kept_between_batches_equals_one_on_all_rows(options, tmp_path):
    formula, path = "y ~ x + z + (x | store)", tmp_path / "model"
    hierreg.ridge(formula, DATA[:200], "w", "o").save(path)
    for batch in DATA[200:400], DATA[400:]:
        hierreg.load(path).update(batch).save(path)
    expected = hierreg.ridge(formula, DATA, "w", "o").fit(**options)
    assert_same_fit(hierreg.load(path).fit(**options), expected, 1e-6)


def test_a_saved_model_has_no_rows(tmp_path):
    for name, rows in {"few": DATA, "many": pd.concat([DATA] * 20)}.items():
        hierreg.ridge("y ~ x | store", rows).save(tmp_path / name)
    assert (tmp_path / "many").stat().st_size < 1.05 * (tmp_path / "few").stat().st_size
    with np.load(tmp_path / "few", allow_pickle=False) as arrays:
        assert not any(np.isin(DATA.y, arrays[name]).any() for name in arrays if name.isdigit())
    with pytest.raises(hierreg.OptionError, match="resid needs the training rows"):
        _ = hierreg.load(tmp_path / "few").fit().resid


def test_the_model_of_a_loaded_fit_cannot_be_saved(tmp_path):
    hierreg.ridge("y ~ x | store", DATA).fit(lambda_delta=1).save(tmp_path / "fit")
    with pytest.raises(hierreg.OptionError, match=r"rather than res\.save"):
        hierreg.load(tmp_path / "fit").model.save(tmp_path / "fit")
    assert hierreg.load(tmp_path / "fit").nobs > 0


@pytest.mark.parametrize(
    "path", sorted(PICKLES.glob("*/*.pickle")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_old_pickles_open_whole(path, tmp_path):
    if path.parent.name == "pandas_3" and int(pd.__version__.split(".")[0]) < 3:
        pytest.skip("pandas does not read the pickles of its later versions")
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    # Bytecode runs only on the Python that wrote it. Any other needs the functions from the caller.
    by_value = path.stem == "local_code" and sys.version_info[:2] == (3, 11)
    model = hierreg.load(path, 0 if by_value else SCRIPT)
    assert_results(pickled_models.results(model), expected)
    if path.stem == "local_code":
        with pytest.raises(hierreg.StorageError, match="learned in its attribute 'low'"):
            model.save(tmp_path / "model")
    else:
        model.save(tmp_path / "model")
        assert_results(pickled_models.results(hierreg.load(tmp_path / "model", SCRIPT)), expected)


def test_a_model_keeps_what_a_users_transform_learned_in_plain_values(tmp_path):
    class Shift:
        def memorize_chunk(self, x):
            self.low = {"lowest": float(x.min())}

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x - self.low["lowest"]

    shift = stateful_transform(Shift)  # noqa: F841
    model = hierreg.ridge("y ~ shift(z) | store", DATA[:300])
    model.save(tmp_path / "model")
    loaded = hierreg.load(tmp_path / "model")
    assert_same_fit(*(each.update(DATA[300:]).fit(lambda_delta=1) for each in (loaded, model)))


def test_functions_that_another_python_compiled_are_never_run(tmp_path):
    path = PICKLES / "pandas_2" / "local_code.pickle"
    expected = json.loads(path.with_name("expected.json").read_text())["local_code"]
    # The instruction RESUME, in Python 3.11 and in none.
    (tmp_path / "other").write_bytes(path.read_bytes().replace(b"\x97\x00t", b"\xfd\x00t"))
    with pytest.raises(hierreg.StorageError, match=r"needs '(cube|shift)'"):
        hierreg.load(tmp_path / "other").update(pickled_models.batches()[2])
    assert_results(pickled_models.results(hierreg.load(tmp_path / "other", SCRIPT)), expected)


def test_an_old_pickle_is_fitted_without_the_function_of_its_script():
    path = PICKLES / "pandas_2" / "functions.pickle"
    model = hierreg.load(path)
    assert model.fit().params.equals(hierreg.load(path, SCRIPT).fit().params)
    with pytest.raises(hierreg.StorageError, match="needs 'squash'"):
        model.update(pickled_models.batches()[2])


def test_an_old_pickle_of_several_models():
    models = hierreg.load(PICKLES / "several.pkl")
    assert models["note"] == "March"
    for model, name in zip(models["models"], ["nested", "lasso"], strict=True):
        expected = json.loads((PICKLES / "pandas_2" / "expected.json").read_text())[name]
        assert_results(pickled_models.results(model), expected)


def test_other_pickles_are_refused(tmp_path):
    model = hierreg.ridge("y ~ x | store", DATA)
    old = (PICKLES / "pandas_2" / "nested.pickle").read_bytes()
    for content in [
        pickle.dumps(model),
        pickle.dumps(model.update(DATA).fit(lambda_delta=1)),
        pickle.dumps(DATA),
        old[: len(old) // 2],
        old.replace(b"rowwise", b"by_rows"),
    ]:
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(hierreg.StorageError, match=r"release that wrote it|truncated"):
            hierreg.load(tmp_path / "other")
