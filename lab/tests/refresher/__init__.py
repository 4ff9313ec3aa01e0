"""Tests of token-refresher."""
