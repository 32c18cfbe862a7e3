"""A run's parameters, its four stages, the store on disk, and grids of runs."""
