"""Summaries, comparison tables and tidy frames. It imports nothing from `hierreg.results`.

Read in this order:

1. `cells` formats numbers, and `model` describes a report: header facts, tables and notes.
   `summary` gives a report its public methods, and `writers` has a module for each format.
2. `records` has the plain records that results hand over, and `estimates` lays out any set of
   estimates with their tests, as a printed table or as a tidy frame.
3. `ridge_summary` and `lasso_summary` each list the parts of a summary. They share
   `summary_options`, `summary_parts` and `group_tables`. `noise`, `ratios` and `explained` add a
   noise structure, a family's ratios, and R².
4. `comparison` sets fits side by side, with `comparison_options` and `comparison_rows`. `readers`
   reads each package's fits for it, and `likelihoods` decides which of those can be compared.
5. `margins` has the ANOVA table and those of marginal means and effects.

`tidy` gives the random effects in long form, and `shown` reads the arguments that choose and rename
terms and groups.

To add a fact or a table to a summary, add its numbers to that summary's record, write a function
of the record and the options, and put it into the list in `summarise`.
"""
