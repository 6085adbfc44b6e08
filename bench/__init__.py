"""Comparisons with peers. bench/run installs those, and runs this package."""
