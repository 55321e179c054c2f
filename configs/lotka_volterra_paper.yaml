# The XNODE paper's Lotka-Volterra system: its network, optimiser and 20000 iterations.
# Departs from its authors' code: classical RK4 in place of the 3/8 rule, and the best epoch is kept.
model:
  network:
    class_path: lit_node.networks.MlpNetwork
    init_args:
      layers: [50, 50]
      activations: [tanh, elu]
      linear: false
      initial_std: 0.1
  scaling: false
  solver: rk4
  substeps: 1
  derivative_epochs: 0
  rollout_length: 99
  loss: mse
  optimizer: adam
  learning_rate: 1.0e-5
  schedule: constant
  clip: null
data:
  simulator:
    class_path: lit_node.simulators.LotkaVolterra
  batch_size: 1
  batches_per_epoch: 100
deim:
  every_n_epochs: 0
nudging:
  policies: []
trainer:
  max_epochs: 200
