"""Where rows are stored: memory maps, Zarr and HDF5 arrays, and GPU tensors."""
