# The DEIM paper's GNN, scaled to a laptop: a model that drifts, for diagnosis and assimilation.
# Departs from the paper: H = 32, Euler steps, and our training with a replay pool.
model:
  network:
    class_path: lit_node.networks.GraphNetwork
    init_args:
      width: 32
  solver: euler
  substeps: 1
  derivative_epochs: 1
  rollout_length: 6
  learning_rate: 4.0e-3
  clip: 1.0
  replay: 8
  replay_reset: 0.025
  replay_pull: 0.05
data:
  simulator:
    class_path: lit_node.simulators.BackwardStep
  from_start: true
  batch_size: 1
  batches_per_epoch: 700
deim:
  window: 24
nudging:
  window: 12
  budget: 64
  every_n_epochs: 5
trainer:
  max_epochs: 16
