"""Tests of the `eks-steward` command."""
