"""Rollouts of held-out cases, with their scores, baselines, diagnostics and warnings."""
