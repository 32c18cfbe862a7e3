"""Scoring measurements that a model gave as text, in MedVision's formats. docs/medvision.md gives the rules."""
