"""How investment responds to a firm's value and capital, with coefficients that vary by firm.

The data are Grunfeld's public-domain panel of 11 US firms over 1935–1954, from statsmodels.
"""

from statsmodels.datasets import grunfeld

import hierreg

firms = grunfeld.load_pandas().data
res = hierreg.ridge("invest ~ value + capital | firm", firms).fit()
print(res.summary())
