"""Time stepping, POD and DEIM, on plain tensors."""
