"""The parts of reading boxes and ellipses, which `objects.py` puts together."""
