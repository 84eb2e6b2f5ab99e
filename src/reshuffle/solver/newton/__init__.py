"""This package has the proximal Newton solver of fits and paths, and ridge in closed form.

`proximal` has the steps and their gap. A step's quadratic model is either written out as a matrix
(`by_hessian`, minimised by `active_set`) or left in X's columns (`by_columns`, minimised by
`descent`). `careful` makes single steps of either kind, for problems that defeat this solver.
"""
