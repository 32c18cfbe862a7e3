"""Networks, each written once against a backend's layer constructors, and their weights on disk."""
