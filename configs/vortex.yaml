# The DEIM paper's vortex merger, with our spectral network in place of its CNN.
model:
  network:
    class_path: lit_node.networks.SpectralNetwork
    init_args:
      symmetric: true
  derivative_epochs: 5
data:
  simulator:
    class_path: lit_node.simulators.VortexMerger
  batches_per_epoch: 400
nudging:
  interval: 5  # the paper corrects at every step
trainer:
  max_epochs: 6
