"""The rows of a Parquet file, found through its footer."""
