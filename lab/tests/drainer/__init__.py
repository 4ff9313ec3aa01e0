"""Tests of node-drainer."""
