"""Running the engine on partitions of the inputs, as Dask tasks."""
