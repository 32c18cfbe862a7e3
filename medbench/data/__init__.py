"""Cases and splits, the layouts they come in, and synthetic stand-ins."""
