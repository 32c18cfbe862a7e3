"""Scoring predictions made anywhere: reading users' files and objects, and joining them by id."""
