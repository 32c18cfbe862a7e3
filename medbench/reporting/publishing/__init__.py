"""A report as a page, tables and figures. No run's cache key covers this folder, so editing it reruns nothing."""
