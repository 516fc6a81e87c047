"""How a firm's investment rises with its capital stock, with a line for each firm.

The data are Grunfeld's public-domain panel of 11 US firms over 1935–1954, from statsmodels.
"""

import numpy as np  # noqa: F401 (the formula uses it)
from statsmodels.datasets import grunfeld

import hierreg

firms = grunfeld.load_pandas().data
# Each firm has its own intercept and slope. AR(1) noise lets one good year follow another.
formula = "np.log(invest) ~ np.log(capital) | firm"
res = hierreg.ridge(formula, firms, panel=("firm", "year"), noise="ar1").fit()
print(res.summary())
