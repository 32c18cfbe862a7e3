"""One training loop for both backends, with its losses, schedules and augmentation."""
