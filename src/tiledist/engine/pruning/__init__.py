"""Skipping most of a screened search by principal axes. docs/screening.md describes it."""
