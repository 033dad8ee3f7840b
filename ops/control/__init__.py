"""Control flow, and the resources that subgraphs share."""
