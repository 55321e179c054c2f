"""The LightningModule and the DataModule, and the plain objects that do their work."""
