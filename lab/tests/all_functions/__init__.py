"""Tests of what the functions share, and tests that run several of them."""
