"""From data and the priors that were asked for to the unlabelled arrays of a fit."""
