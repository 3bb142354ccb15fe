"""Calibrated DRO, which fits all rows to convergence and so is no `Learner`.

`problem` has the groups' risks and their minima, which `lbfgs` finds. `rounds` levels the risks.
`cross_fitting` and `theorems` give calibration coefficients, and check a solution. `borrowing`
regularises each group's own model with the other groups.
"""
