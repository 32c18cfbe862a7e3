"""BenchMD's datasets as users download them, read into examples with harmonised labels. See docs/benchmd.md."""
