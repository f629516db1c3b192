"""The numerical kernels of tiledist: the formulas of the measures, and the back ends that compile them."""
