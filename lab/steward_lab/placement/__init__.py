"""Checks the crate steward-placement against the real scheduler. docs/placement.md explains how."""
