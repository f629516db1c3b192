"""The suites of `bench --device cuda`. Inputs are on the GPU unless a suite says otherwise."""
