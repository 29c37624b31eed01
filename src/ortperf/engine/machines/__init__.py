"""The machines that run jobs: this one, or those of a Dask cluster."""
