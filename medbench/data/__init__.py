"""Cases and splits, the file formats they come from, and synthetic stand-ins."""
