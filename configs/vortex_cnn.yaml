# The DEIM paper's CNN, scaled to a laptop: a model that fails, for diagnosis and assimilation.
# Departs from the paper: 64 x 64, every fifth snapshot, and our training in place of L = 60.
model:
  network:
    class_path: lit_node.networks.ConvNetwork
  substeps: 1
  derivative_epochs: 2
  rollout_length: 2
  loss: mse
  learning_rate: 3.0e-3
  clip: 1.0
  replay: 32
  replay_reset: 0.005
data:
  simulator:
    class_path: lit_node.simulators.VortexMerger
    init_args:
      resolution: 64
      save_every: 5
  from_start: true
  batch_size: 2
  batches_per_epoch: 400
trainer:
  max_epochs: 10
