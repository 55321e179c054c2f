"""What a run keeps on disk: its folder, checkpoints, config and SLURM script."""
