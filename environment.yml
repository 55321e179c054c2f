# For the step flow's solver. The Makefile adds lit_node and the rest with pip, which has newer ones.
name: lit_node
channels: [conda-forge, nodefaults]
dependencies: [python=3.11, fenics-dolfinx=0.10, python-gmsh, numpy=2.4, scipy=1.17, pip]
