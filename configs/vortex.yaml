# The DEIM paper's vortex merger, with our spectral network in place of its CNN.
model:
  network:
    class_path: lit_node.networks.SpectralNetwork
    init_args:
      symmetric: true
  derivative_epochs: 9
data:
  simulator:
    class_path: lit_node.simulators.VortexMerger
nudging:
  interval: 5  # the paper corrects at every step
trainer:
  max_epochs: 10
