# The DEIM paper's CNN, scaled to a laptop: a model that fails, for diagnosis and assimilation.
# Departs from the paper: 64 x 64, every fifth snapshot, Euler steps, and a replay pool with
# short segments in place of L = 60.
model:
  network:
    class_path: lit_node.networks.ConvNetwork
  solver: euler
  substeps: 1
  derivative_epochs: 1
  rollout_length: 2
  learning_rate: 3.0e-3
  clip: 1.0
  replay: 24
  replay_reset: 0.01
data:
  simulator:
    class_path: lit_node.simulators.VortexMerger
    init_args:
      resolution: 64
      save_every: 5
  from_start: true
  batch_size: 4
  batches_per_epoch: 600
trainer:
  max_epochs: 12
