"""The steps of `join`. Only 1, 3 and 4 do I/O.

1. `survey.py` reads the `facts.py` of each cluster.
2. `plan.py` decides, with `members.py`, `ranges.py`, `values.py` and `corefile.py`.
3. `install.py` checks the plan in every cluster, and then installs the chart with `helm.py`.
4. `connect.py` writes the Peers and waits for them. `obstacles.py` says what it waits for.
"""
