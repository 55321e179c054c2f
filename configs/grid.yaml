# Your own grid: fit --config grid.yaml --data.path FILE.nc
model:
  network:
    class_path: lit_node.networks.SpectralNetwork
  solver: rk4
  derivative_epochs: 16
  rollout_length: null  # from the noise in the data
  ramp_epochs: 2
nudging:
  every_n_epochs: 5
trainer:
  max_epochs: 20
