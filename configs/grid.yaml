# Your own 1-D or 2-D grid: fit --config grid.yaml --data.path FILE.nc
model:
  network:
    class_path: lit_node.networks.SpectralNetwork
  solver: rk4
  derivative_epochs: 16
trainer:
  max_epochs: 20
