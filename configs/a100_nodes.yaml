# Two nodes of four GPUs; --trainer.num_nodes asks for more. data.batch_size is per GPU.
trainer:
  accelerator: cuda
  devices: 4
  num_nodes: 2
  strategy: ddp
  precision: bf16-mixed
