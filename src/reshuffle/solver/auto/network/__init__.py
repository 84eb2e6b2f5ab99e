"""How networks are trained: by `solve`, by the estimators and by `reshuffle fit`.

All take Adam's steps on `standardised` data. To minimise the training loss, `cooling` holds the
step and then takes it to zero. To predict new rows, `averaging` smooths and shrinks the weights,
and `early_stopping` keeps the network that does best on rows that were held out.
"""
