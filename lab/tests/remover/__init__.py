"""Tests of node-remover."""
