"""The fused screen: exact searches that rule pairs out on the tensor cores. docs/gpu-internals.md describes the method.

A round of a search launches `rerank.compute_terms`, the screen kernel (`wgmma` or `mma` around `filtering`), and
`rerank.measure_candidates`. The reductions then take its `PairLists`.
"""
