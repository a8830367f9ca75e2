"""The run store's storage backends, and the zarr encoding of records."""
