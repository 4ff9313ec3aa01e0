"""Tests of node-healer."""
