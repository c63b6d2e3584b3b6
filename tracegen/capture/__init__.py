"""Runs workloads and records what they launch."""
