"""The no-harm matrix: test_matrix.py and its parts."""
