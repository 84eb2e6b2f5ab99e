"""One recipe trains a network for new rows, behind both the estimators and `reshuffle fit`.

`recipe` holds rows out, takes the steps of `averaging` on the others, and ends by `early_stopping`.
`ensemble` does so several times over, and joins the networks into one. `raw_columns`
guards arrays, which no encoder has scaled.
"""

from reshuffle.networks.recipe import Arrays, NetworkRecipe, Rows, Trained

__all__ = ["Arrays", "NetworkRecipe", "Rows", "Trained"]
