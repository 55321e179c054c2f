"""Problems of the kinds that users bring, each through the default command. See docs/suite.md."""
