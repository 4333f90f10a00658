"""Well-known networks with seeded weights, for tests and benchmarks. Nothing is downloaded.

`catalogue`, `entry`, `inputs` and `distance` need only NumPy; the rest need the `zoo` extra.
"""
