"""Quicker ways to do plain things. tests/test_speed_paths.py checks each against its plain form."""
