"""Run folders, checkpoints, configs and loggers."""
