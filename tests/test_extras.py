import importlib.util
import sys

import pytest

from tests.tables.fits import fit


@pytest.mark.parametrize(
    ("absent", "use", "command"),
    [
        ("matplotlib.pyplot", lambda: fit().plot_caterpillar(), "matplotlib"),
        ("sklearn.base", lambda: _import_afresh("sklearn_base"), "scikit-learn"),
        ("stargazer.stargazer", lambda: _import_afresh("stargazer"), "stargazer"),
    ],
)
def test_a_missing_extra_gives_its_install_command(monkeypatch, absent, use, command):
    monkeypatch.setitem(sys.modules, absent, None)
    with pytest.raises(ImportError, match=f"`pip install {command}`") as caught:
        use()
    assert "install hierreg" not in str(caught.value)


def _import_afresh(name):
    spec = importlib.util.find_spec(f"hierreg.integrations.{name}")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
