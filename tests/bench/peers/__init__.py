"""Other libraries' versions of the operators, one module for each operator family."""
