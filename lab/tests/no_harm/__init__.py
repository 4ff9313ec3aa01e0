"""The parts of test_no_harm.py."""
