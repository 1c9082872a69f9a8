"""Compares lowp's counts and times with recorded ones. docs/regression.md describes it."""
