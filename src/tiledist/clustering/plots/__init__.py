"""The figure of a c-means model. These modules import matplotlib."""
