"""The proximal Newton solver, for single fits and paths alike, and ridge in closed form.

`proximal` has the loop over steps and its gap. Each of the `by_` modules holds the data in a form
that suits some shapes. `active_set` and `descent` minimise a step's quadratic model.
"""
