"""Statistics of the data that is written, in bounded memory."""

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
FIGURES = ("min", "max", "mean", "std", *QUANTILES, "count")  # of each feature, in the order in which they are written
