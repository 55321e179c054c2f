# The XNODE paper's chemical reaction, with our network and training.
model:
  network:
    class_path: lit_node.networks.MlpNetwork
  solver: rk4
  derivative_epochs: 3
  rollout_length: 2
  learning_rate: 1.0e-2
data:
  simulator:
    class_path: lit_node.simulators.ChemicalReaction
  batch_size: 64
  batches_per_epoch: 500
deim:
  every_n_epochs: 0
nudging:
  policies: []
trainer:
  max_epochs: 8
  precision: 64-true
