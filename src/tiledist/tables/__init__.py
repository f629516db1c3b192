"""Arrow columns as numbers and vectors, and Parquet data sets as rows. Library calls and file readers share them."""
