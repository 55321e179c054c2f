"""One module per command, and the parser and trainer that they share."""
