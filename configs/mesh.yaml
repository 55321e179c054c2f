# Your own mesh: fit --config mesh.yaml --data.path FILE.xdmf
model:
  network:
    class_path: lit_node.networks.GlobalGraphNetwork
  solver: rk4
  derivative_epochs: 12
  rollout_length: null  # from the noise in the data
  ramp_epochs: 2
  learning_rate: 3.0e-3
data:
  batch_size: 4
nudging:
  every_n_epochs: 5
trainer:
  max_epochs: 15
