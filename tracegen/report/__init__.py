"""Draws results as figures and pages, and computes none."""
