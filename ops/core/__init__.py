"""What every operator is written against: tensors, nodes, the registry and limits."""
