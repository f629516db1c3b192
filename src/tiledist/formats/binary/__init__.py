"""Array, sparse matrix and vector files."""
