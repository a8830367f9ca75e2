"""Start or join Dask clusters, and run task groups on them."""
